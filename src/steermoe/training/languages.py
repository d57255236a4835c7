"""Examples for the language identifier: the training clips, whole and in short pieces."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch

from steermoe.decoding.identification import stretch_features
from steermoe.decoding.turns import SHORTEST_SECONDS, batch_seconds
from steermoe.models.language_id import OTHER
from steermoe.models.model import SteerMoE
from steermoe.progress import track
from steermoe.runtime.batching import batch_by_size
from steermoe.training.corpus import Clip
from steermoe.training.examples import Plan, Renderer
from steermoe.training.language_fit import FOLDS, fit_identifier
from steermoe.training.recipe import Recipe
from steermoe.training.workers import in_workers

FEWEST = 20  # clips of a language, for it to be learnt
PIECES = 2  # of each clip, beside the whole
PIECE_SECONDS = (0.3, 2.5)


def _pieces(clip: Clip, choose: random.Random) -> list[Clip]:
    """The clip, and pieces of it at random places, whose lengths are even on a log scale."""
    found = [clip]
    for _ in range(PIECES):
        seconds = min(clip.seconds, math.exp(choose.uniform(*map(math.log, PIECE_SECONDS))))
        start = (clip.row.start or 0) + choose.triangular(0, clip.seconds - seconds)  # the ends are often silent
        found.append(replace(clip, row=replace(clip.row, start=start, duration=seconds), seconds=seconds))
    return found


def _chosen(clips: Sequence[Clip], most: int, choose: random.Random) -> dict[str, list[Clip]]:
    by_language = defaultdict(list)
    for clip in choose.sample(clips, len(clips)):
        if clip.text and clip.language and not clip.cropped:
            by_language[clip.language].append(clip)
    return {code: own[: max(most, FEWEST)] for code, own in sorted(by_language.items()) if len(own) >= FEWEST}


def _fold_group(clip: Clip, speakers: Mapping[str, int]) -> str:
    """What cross-validation holds out together: its speaker, unless its language has too few of those."""
    return clip.row.speaker if clip.row.speaker and speakers[clip.language or ""] >= FOLDS else clip.row.id


def _hear(
    model: SteerMoE, recipe: Recipe, plans: Sequence[list[Plan]]
) -> Iterator[tuple[list[float], torch.Tensor, torch.Tensor | None]]:
    """For each batch: its clips' seconds, their mean frames, and the decoder's opinion of their languages."""
    for examples in in_workers(Renderer(recipe.augment, recipe.data, model.encoder.window), plans, recipe.run.workers):
        if not examples:
            yield [], torch.empty(0), None
            continue
        lower = model.encoder.lower([example.samples for example in examples])
        stops = torch.tensor(lower.seconds, device=lower.hidden.device)[:, None]
        means, logprobs = stretch_features(model, lower, torch.zeros_like(stops), stops)
        yield lower.seconds, means[:, 0].cpu(), None if logprobs is None else logprobs[:, 0].cpu()


@torch.no_grad()
def fit_languages(model: SteerMoE, clips: Sequence[Clip], conversations: Sequence[Clip], recipe: Recipe) -> None:
    """On up to `language_probe` clips of each language. With under two languages there is nothing to tell apart.

    `conversations` show how often a turn leaves the language of its session.
    """
    choose = random.Random(recipe.seed)
    if model.decoder.scores_languages:  # then the identifier has no class for any other
        clips = [clip for clip in clips if clip.language in model.decoder.languages]
    chosen = _chosen(clips, recipe.language_probe, choose)
    if len(chosen) < 2:
        return
    pieces = [piece for own in chosen.values() for clip in own for piece in _pieces(clip, choose)]
    sizes = [max(SHORTEST_SECONDS, model.encoder.padded_seconds(piece.seconds)) for piece in pieces]
    batches = batch_by_size(sizes, batch_seconds(model.placement))
    plans = [[Plan((pieces[index],), (0.0, 0.0), None, index) for index in batch] for batch in batches]
    heard = model.placement.ranks.map(partial(_hear, model, recipe), plans)
    used, seconds, frames, decoder_logprobs = [], [], [], []
    for batch, (lengths, means, logprobs) in zip(batches, track(heard, "Hearing languages", len(plans)), strict=True):
        if len(lengths) == len(batch):  # else a clip has gone since it was checked
            used += [pieces[index] for index in batch]
            seconds += lengths
            frames.append(means)
            decoder_logprobs += [] if logprobs is None else [logprobs]

    def numbered(keys: Sequence[object]) -> torch.Tensor:
        numbers: dict[object, int] = {}
        return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys], dtype=torch.long)

    classes = model.decoder.languages if decoder_logprobs else (*chosen, OTHER)
    counts = Counter(clip.language for clip in clips if not clip.cropped)
    speakers = {code: len({clip.row.speaker for clip in own}) for code, own in chosen.items()}
    talk = [clip for clip in conversations if clip.row.session and clip.language]
    fitted = fit_identifier(
        classes,
        torch.cat(frames),
        torch.tensor(seconds),
        labels=torch.tensor([classes.index(clip.language or OTHER) for clip in used]),
        groups=numbered([_fold_group(clip, speakers) for clip in used]),
        decoder=torch.cat(decoder_logprobs) if decoder_logprobs else None,
        counts=None
        if decoder_logprobs
        else torch.tensor([counts[code] for code in chosen]),  # a decoder has its own prior
        native=torch.tensor([code in model.decoder.languages for code in classes]),
        sessions=torch.stack([numbered([c.row.session for c in talk]), numbered([c.language for c in talk])], 1)
        if talk
        else None,
    )
    model.identifier = fitted.to(model.placement.device)
    model.placement.ranks.agree(model.identifier.buffers())
    model.config = model.config.model_copy(update={"languages": tuple(chosen)})
