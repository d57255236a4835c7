"""Two passes over turns from any source: each turn alone, then again with its neighbours' first passes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from steermoe.decoding.biasing import biased_beams, plausible_keywords
from steermoe.decoding.languages import identify, likeliest, redrafted
from steermoe.decoding.neighbours import Placed, Window, as_neighbour
from steermoe.decoding.rescoring import Ballot, ballots
from steermoe.decoding.switches import split_at_switches
from steermoe.decoding.timing import time_words
from steermoe.decoding.turns import Heard, Other, Turn, in_batches, windows
from steermoe.errors import SteerMoEError
from steermoe.models.encoders.base import Encoded
from steermoe.models.llm.context import Context, Neighbour
from steermoe.models.llm.prompts import Prompt
from steermoe.models.network import Network
from steermoe.models.search import Hypothesis, token_budget
from steermoe.options import DecodeOptions
from steermoe.runtime.batching import map_batched
from steermoe.text.normalize import in_script
from steermoe.transcripts.results import Segment

WRITING_TOKENS = 4096  # of prompts, in a batch


def settled(network: Network, options: DecodeOptions) -> DecodeOptions:
    """With the model's own defaults for `decode` and `context`."""
    config = network.config
    mode = options.decode or config.decode
    if mode not in config.modes:
        raise SteerMoEError(f"this model was not trained for {mode}: decode with {' or '.join(config.modes)}")
    reads = mode == "joint" or (mode == "llm" and "context" in config.skills)
    return replace(options, decode=mode, context=options.context or (config.context if reads else "none"))


def _llm_weight(network: Network, options: DecodeOptions) -> float:
    """In the choice among a draft's hypotheses."""
    return network.config.joint.weight if options.decode == "joint" else 0.0


def load_scribe(network: Network, options: DecodeOptions) -> None:
    """Now, if these settled options will need it."""
    if options.decode == "llm" or _llm_weight(network, options):
        network.scribe  # noqa: B018


def first_pass(network: Network, turns: Sequence[Turn], options: DecodeOptions) -> list[list[Heard]]:
    """For each turn its parts, of which there are several only where it changes language."""
    clips = [clip for turn in turns for clip in turn.clips]
    if len(clips) > 1:  # loading takes memory for a moment, which would come on top of the batches'
        load_scribe(network, options)
    found = iter(in_batches(network, lambda batch: _hear(network, batch, options), clips))

    def side(listed: Sequence[Neighbour | Turn]) -> tuple[Neighbour, ...]:
        return tuple(
            n for turn in listed for n in (map(as_neighbour, next(found)) if isinstance(turn, Turn) else [turn])
        )

    results = []
    for turn in turns:
        parts = next(found)
        listed = Context(side(turn.listed[0]), side(turn.listed[1])) if turn.listed else None
        results.append([replace(part, listed=listed) for part in parts])
    return results


def _hear(network: Network, turns: list[Turn], options: DecodeOptions) -> list[list[Heard]]:
    encoded = network.encode([turn.samples for turn in turns])
    split = split_at_switches(network, turns, encoded) if "draft" in network.config.skills else [[t] for t in turns]
    if len(parts := [part for own in split for part in own]) > len(turns):
        whole = zip(split, encoded.split(), strict=True)
        pieces = [[clip] if len(own) == 1 else network.encode([p.samples for p in own]).split() for own, clip in whole]
        encoded = Encoded.join([clip for own in pieces for clip in own])
    audio: Sequence[Tensor | None] = network.audio_tokens(encoded) if network.config.llm_hears else [None] * len(parts)
    chances = identify(network, parts, encoded)
    languages = [*map(likeliest, chances)]
    if options.decode == "llm":
        prompts = [network.transcription(tokens, Context(), None) for tokens in audio]
        beams = [[found] for found in write(network, parts, prompts, options.beam)]
    else:
        drafts = network.head.draft(encoded, [[code] if code else [] for code in languages], options.beam)
        beams = [draft.hypotheses for draft in drafts]
    alone = list(map(Heard, parts, encoded.split(), languages, beams, audio, chances))
    joint = network.config.joint
    if options.decode == "joint" and options.context != "none" and joint.evidence == "audio":
        # An LLM that hears mends much on its own, and the neighbours should read that. One that only reads does not.
        chosen = ballots(network, [Placed(found, Context()) for found in alone], beams, audio, joint.audio)
        alone = [replace(found, choice=found.beam.index(own.best)) for found, own in zip(alone, chosen, strict=True)]
    heard = iter(alone)
    return [list(islice(heard, len(own))) for own in split]


def write(network: Network, turns: Sequence[Turn], prompts: Sequence[Prompt], beam: int) -> list[Hypothesis]:
    def work(batch: list[int]) -> list[Hypothesis]:
        return network.scribe.write([prompts[i] for i in batch], [token_budget(turns[i].seconds) for i in batch], beam)

    return map_batched(work, range(len(turns)), [*map(len, prompts)], WRITING_TOKENS * network.placement.batch_scale)


@torch.inference_mode()
def second_pass(network: Network, placed: Sequence[Placed], options: DecodeOptions) -> list[Ballot]:
    if options.decode != "llm":
        placed = redrafted(network, placed, options.beam)
        audio = [item.heard.audio if network.config.joint.evidence == "audio" else None for item in placed]
        return ballots(network, placed, biased_beams(network, placed), audio, _llm_weight(network, options))
    # A turn without words stays so: the LLM would make some of its context.
    again = {
        index: network.transcription(item.heard.audio, context, item.heard.language)
        for index, item in enumerate(placed)
        for context in [replace(item.context, keywords=plausible_keywords(item.heard.best.text, item.context))]
        if item.heard.best.text and (context.turns or context.keywords)
    }
    turns = [placed[index].heard.turn for index in again]
    written = dict(zip(again, write(network, turns, list(again.values()), options.beam), strict=True))
    return [Ballot([written.get(i, item.heard.best)], language=item.heard.language) for i, item in enumerate(placed)]


@torch.inference_mode()
def segments(
    network: Network, placed: Sequence[Placed], cast: Sequence[Ballot], options: DecodeOptions
) -> list[Segment]:
    heard = [replace(item.heard, language=ballot.language) for item, ballot in zip(placed, cast, strict=True)]
    chosen = [ballot.best for ballot in cast]
    texts = [
        in_script(best.text, h.language, options.traditional, options.keywords)
        for h, best in zip(heard, chosen, strict=True)
    ]
    timed = time_words(network, heard, texts) if options.words else [None] * len(heard)
    found = []
    for first, best, text, words in zip(heard, chosen, texts, timed, strict=True):
        turn, before = first.turn, in_script(first.best.text, first.language, options.traditional, options.keywords)
        segment = Segment(
            start=round(turn.start, 3),
            end=round(turn.start + turn.seconds, 3),
            text=text,
            language=first.language if text or len(turn.languages) == 1 else None,  # none can be told without words
            runaway=best.runaway,
            confidence=round(math.exp(first.best.score), 3),
            speaker=turn.speaker,
            first_pass=before if before != text else None,
            words=words,
        )
        found.append(segment)
    return found


def place(network: Network, items: Iterable[Turn | Other], options: DecodeOptions) -> Iterator[list[Placed | Other]]:
    """The first pass over a stream: lists of the turns that are ready for the second, in order."""
    window: Window[Other] = Window(options.context or "none", options.keywords)
    for read in windows(network, items):
        heard = iter(first_pass(network, [item for item in read if isinstance(item, Turn)], options))
        parts = [part for item in read for part in (next(heard) if isinstance(item, Turn) else [item])]
        yield [item for part in parts for item in window.add(part)]
    yield window.close()


def recognize(network: Network, items: Iterable[Turn | Other], options: DecodeOptions) -> Iterator[Segment | Other]:
    """Each turn's segments, once, final and in order. Whatever else is among the turns keeps its place."""
    options = settled(network, options)

    def finished(ready: list[Placed | Other]) -> list[Segment | Other]:
        placed = [item for item in ready if isinstance(item, Placed)]
        found = iter(segments(network, placed, second_pass(network, placed, options), options))
        return [next(found) if isinstance(item, Placed) else item for item in ready]

    return (item for ready in map(finished, place(network, items, options)) for item in ready)
