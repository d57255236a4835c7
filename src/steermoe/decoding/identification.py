"""Scoring a turn's languages by its own sound, and cutting it where its language changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.audio.voice import quiet_moments
from steermoe.decoding.turns import Turn, in_batches
from steermoe.models.decoders.base import Decoder
from steermoe.models.encoders.base import Encoded
from steermoe.models.language_id import OTHER, change_odds, suspected_cut
from steermoe.models.llm.context import Neighbour
from steermoe.models.model import SteerMoE
from steermoe.runtime.batching import map_grouped

RULED_OUT = -1e4  # a score; finite, so that sums of it stay numbers
SHORTEST_STRETCH = 1.2  # seconds; a turn is not cut closer to its ends
MOST_MOMENTS = 12  # of a turn, at which a change of language is looked for


@dataclass(eq=False)
class Identified:
    """A turn, or the part of one that is in one language, with a score for each language."""

    turn: Turn
    model: SteerMoE  # that scored it
    lower: Encoded  # the output of that model's lower layers
    scores: Mapping[str, float]  # a language that is not among them has the score of OTHER
    by_fallback: "Identified | None" = None  # the fallback's opinion, once that has been asked for

    def as_neighbour(self) -> Neighbour:
        return Neighbour("", self.turn.speaker, self.turn.id, identified=self)


def prior_for(model: SteerMoE, turn: Turn) -> Tensor:
    """(classes,), with those ruled out that the turn's own languages leave no room for."""
    classes = model.identifier.classes
    allowed = {code if code in classes else OTHER for code in turn.languages} or set(classes)
    return model.identifier.prior.cpu() + torch.tensor([0.0 if code in allowed else RULED_OUT for code in classes])


def identify(model: SteerMoE, turns: Sequence[Turn]) -> list[list[Identified]]:
    """For each turn its parts, of which there are several only where it changes language."""
    return _identify(model, turns, cutting=True)


def identify_whole(model: SteerMoE, turns: Sequence[Turn]) -> list[Identified]:
    return [found for (found,) in _identify(model, turns, cutting=False)]


def _identify(model: SteerMoE, turns: Sequence[Turn], cutting: bool) -> list[list[Identified]]:
    def listener(turn: Turn) -> SteerMoE:
        foreign = model.config.architecture.fallback and turn.languages
        return model.fallback if foreign and set(turn.languages).isdisjoint(model.decoder.languages) else model

    def work(own: SteerMoE, some: list[Turn]) -> list[list[Identified]]:
        return in_batches(own, lambda batch: _identify_batch(own, batch, cutting), some)

    return map_grouped(work, turns, [*map(listener, turns)])


def _identify_batch(model: SteerMoE, turns: list[Turn], cutting: bool) -> list[list[Identified]]:
    lower = model.encoder.lower([turn.samples for turn in turns], transcribing=True)
    given = [{turn.languages[0]: 0.0, OTHER: RULED_OUT} if len(turn.languages) == 1 else {} for turn in turns]
    found = [Identified(turn, model, clip, own) for turn, clip, own in zip(turns, lower.split(), given, strict=True)]
    if all(given) or len(model.identifier.classes) == 1:
        return [[whole] for whole in found]
    if "draft" not in model.config.skills and model.decoder.scores_languages:
        # Steering that was not trained through the decoder misleads it, so then the stock encoder listens.
        clips = [model.encoder.encode_stock([turn.samples]) for turn in turns]
        lower, cutting = Encoded.join(clips), False
    moments = [
        quiet_moments(turn.samples, SHORTEST_STRETCH, MOST_MOMENTS) if cutting and not own else []
        for turn, own in zip(turns, given, strict=True)
    ]
    parts = []
    for whole, own, scores in zip(found, moments, _score_stretches(model, lower, moments), strict=True):
        whole = replace(
            whole, scores=whole.scores or dict(zip(model.identifier.classes, scores[0].tolist(), strict=True))
        )
        parts.append(_cut_at_change(whole, own, *scores[1:].unflatten(0, (2, -1))[:, : len(own)]) if own else [whole])
    return parts


def _score_stretches(model: SteerMoE, lower: Encoded, moments: Sequence[Sequence[float]]) -> Tensor:
    """(clips, 1 + 2 * moments, classes): for the whole of each clip, what lies before each moment, and what after."""
    most, device, rate = max(map(len, moments)), lower.hidden.device, model.encoder.frame_rate
    heard = [  # the same moments in the clips that the encoder got
        np.interp([*own, *[0.0] * (most - len(own))], places / rate, np.arange(len(places)) / rate).tolist()
        for own, places in zip(moments, lower.places(), strict=True)
    ]
    ends = torch.tensor(lower.seconds, device=device)[:, None]
    cuts = torch.tensor(heard, device=device).view(len(moments), most).minimum(ends)
    starts = torch.cat([torch.zeros_like(ends), torch.zeros_like(cuts), cuts], 1)
    stops = torch.cat([ends, cuts, ends.expand_as(cuts)], 1)
    frames, decoder = stretch_features(model, lower, starts, stops)
    scores = model.identifier(
        frames.flatten(0, 1), (stops - starts).flatten(), None if decoder is None else decoder.flatten(0, 1)
    )
    return scores.unflatten(0, starts.shape).cpu()


def stretch_features(model: SteerMoE, lower: Encoded, starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor | None]:
    """What the identifier reads of (clips, stretches) in seconds: their mean frames, and the decoder's opinion."""
    time = torch.arange(lower.hidden.shape[1], device=starts.device) / model.encoder.frame_rate
    inside = (time >= starts[..., None]) & (time < stops[..., None].clamp(min=1e-3)) & lower.mask[:, None]
    frames = (inside / inside.sum(-1, keepdim=True).clamp(min=1)) @ model.encoder.base.norm(lower.hidden).float()
    tail = (time >= torch.tensor(lower.seconds, device=starts.device)[:, None]) & lower.mask
    return frames, model.decoder.language_logprobs(lower, inside | tail[:, None])


def _cut_at_change(whole: Identified, moments: Sequence[float], before: Tensor, after: Tensor) -> list[Identified]:
    """The frames of one side also carry some of the other, so a cut stands only if it holds with each encoded alone."""
    model, turn = whole.model, whole.turn
    prior, cost = prior_for(model, turn), model.identifier.cut_cost.item()
    if (suspect := suspected_cut(change_odds(before, after, prior))) is None:
        return [whole]
    moment, session = moments[suspect], turn.session or object()
    cut = int(moment * SAMPLE_RATE)
    halves = [
        replace(turn, id=f"{turn.id}/{index}", samples=samples, start=turn.start + offset, session=session)
        for index, (samples, offset) in enumerate([(turn.samples[:cut], 0), (turn.samples[cut:], moment)])
    ]
    first, second = _identify_batch(model, halves, cutting=True)
    left, right = (torch.tensor([*part.scores.values()]) for part in (first[-1], second[0]))
    return [*first, *second] if change_odds(left, right, prior) > cost else [whole]


def stock_languages(decoder: Decoder, encoded: Encoded, turns: Sequence[Turn]) -> list[str | None] | None:
    """By the decoder alone, if it can tell. Steering that is yet to be trained would mislead the identifier."""
    if (logprobs := decoder.language_logprobs(encoded, encoded.mask[:, None])) is None:
        return None
    rows = [dict(zip(decoder.languages, row, strict=True)) for row in logprobs[:, 0].tolist()]
    return [
        max([c for c in t.languages if c in row] or row, key=row.__getitem__)
        for t, row in zip(turns, rows, strict=True)
    ]
