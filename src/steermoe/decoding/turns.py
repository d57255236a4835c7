"""Turns, and the batches that they go in."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.errors import SteerMoEError
from steermoe.manifest import Row
from steermoe.models.llm.context import Neighbour
from steermoe.models.model import SteerMoE
from steermoe.models.steered import SteeredEncoder
from steermoe.runtime.batching import map_batched
from steermoe.runtime.placement import Placement
from steermoe.text.languages import Variety, parse_languages
from steermoe.transcripts.results import Loss

R = TypeVar("R")
Other = TypeVar("Other")  # whatever else is in a stream of turns, such as errors; it keeps its place

BATCH_SECONDS = 160.0
SHORTEST_SECONDS = 5.0  # the decoder's state costs as much as this, however short the clip
BATCHES_AHEAD = 2  # turns are read this far ahead, so that like lengths can meet


@dataclass(frozen=True)
class Turn:
    """A clip with all that its decoding may depend on. It has no place for a reference."""

    id: str
    samples: Waveform
    languages: tuple[str, ...] = ()  # that it may be in; empty means any
    start: float = 0.0
    session: Hashable | None = None  # adjacent turns that share one are neighbours
    speaker: str | None = None
    # The turns before and after it, where they are listed instead: as text, or as clips to be recognised.
    listed: "tuple[Sequence[Neighbour | Turn], ...] | None" = None
    variety: Variety | None = None

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @property
    def clips(self) -> "list[Turn]":
        """All that have to be heard for it, itself first."""
        return [self, *(turn for side in self.listed or () for turn in side if isinstance(turn, Turn))]


@dataclass(frozen=True)
class End:
    """Follows a recording's last turn in a stream."""

    id: str
    error: SteerMoEError | None = None
    lost: tuple[Loss, ...] = ()


def allowed_languages(model: SteerMoE, tags: str | None) -> tuple[str, ...]:
    """From `en` or `zh,en`; an error if neither the model nor its fallback knows one of them."""
    codes = parse_languages(tags, None)
    if model.has_decoder and not set(codes) <= set(model.decoder.languages):
        return parse_languages(tags, {*model.decoder.languages, *model.fallback_languages})
    return codes


def heard_languages(model: SteerMoE, tags: str | None) -> tuple[str, ...]:
    """As `allowed_languages`; but Whispers before large-v3 have no token for Cantonese, and learnt it as Chinese."""
    codes = parse_languages(tags, None)
    if "yue" in codes and model.has_decoder and "yue" not in (*model.decoder.languages, *model.fallback_languages):
        tags = ",".join("zh" if code == "yue" else code for code in codes)
    return allowed_languages(model, tags)


def row_languages(model: SteerMoE, id: str, tags: str | None) -> tuple[str, ...]:
    try:
        return heard_languages(model, tags)
    except SteerMoEError as error:
        raise SteerMoEError(f"{id}: {error}") from error


def read_clips(model: SteerMoE, rows: Iterable[Row]) -> Iterator[Turn | SteerMoEError]:
    """Each row as one turn on its own, or why it cannot be had."""

    def read(row: Row) -> Turn | SteerMoEError:
        try:
            languages = row_languages(model, row.id, row.language)
            return Turn(row.id, row.read(model.encoder.window), languages, row.start or 0.0)
        except SteerMoEError as error:
            return error

    return map(read, rows)


def turn_size(encoder: SteeredEncoder, turn: Turn, stock: bool = False) -> float:
    """The seconds that it takes of a batch. `stock` counts the stock encoder's padding."""
    return max(encoder.padded_seconds(turn.seconds, stock), SHORTEST_SECONDS)


def batch_seconds(placement: Placement) -> float:
    return BATCH_SECONDS * placement.batch_scale


def read_ahead(model: SteerMoE, items: Iterable[Turn | Other], stock: bool = False) -> Iterator[list[Turn | Other]]:
    """A few batches' worth at a time, so that memory does not grow with the stream."""
    read: list[Turn | Other] = []
    size = 0.0
    for item in items:
        read.append(item)
        size += sum(turn_size(model.encoder, clip, stock) for clip in item.clips) if isinstance(item, Turn) else 0.0
        if size >= BATCHES_AHEAD * batch_seconds(model.placement):
            yield read
            read, size = [], 0.0
    if read:
        yield read


@torch.inference_mode()
def in_batches(
    model: SteerMoE, work: Callable[[list[Turn]], Sequence[R]], turns: Sequence[Turn], stock: bool = False
) -> list[R]:
    sizes = [turn_size(model.encoder, turn, stock) for turn in turns]
    with model.lock:
        return map_batched(work, turns, sizes, batch_seconds(model.placement))


def map_turns(
    model: SteerMoE, work: Callable[[list[Turn]], Sequence[R]], items: Iterable[Turn | Other], stock: bool = False
) -> Iterator[R | Other]:
    """Apply `work` to batches of a stream's turns. Each result comes once, in order."""
    for read in read_ahead(model, items, stock):
        results = iter(in_batches(model, work, [item for item in read if isinstance(item, Turn)], stock))
        yield from (next(results) if isinstance(item, Turn) else item for item in read)
