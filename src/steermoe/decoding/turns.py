"""Turns, before and after their first pass, and the batches that they go in."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import Tensor

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.errors import SteerMoEError
from steermoe.manifest import Row
from steermoe.models.encoders.base import Encoded
from steermoe.models.llm.context import Context, Neighbour
from steermoe.models.network import Network
from steermoe.models.search import Hypothesis
from steermoe.runtime.batching import map_batched
from steermoe.text.languages import parse_languages

R = TypeVar("R")
Other = TypeVar("Other")  # whatever else is in a stream of turns, such as errors; it keeps its place

BATCH_SECONDS = 160.0
SHORTEST_SECONDS = 5.0  # the decoder's state costs as much as this, however short the clip
WINDOW_BATCHES = 4  # turns are read this far ahead, so that like lengths can meet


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

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @property
    def clips(self) -> "list[Turn]":
        """All that have to be heard for it, itself first."""
        return [self, *(turn for side in self.listed or () for turn in side if isinstance(turn, Turn))]


@dataclass(frozen=True)
class Heard:
    """A turn after its first pass, with what the second needs so that the encoder is not run again."""

    turn: Turn
    encoded: Encoded
    language: str | None
    beam: list[Hypothesis]  # best first
    audio: Tensor | None = None  # its audio tokens, if the LLM hears
    languages: Mapping[str, float] = field(default_factory=dict)  # the probability of each, by its sound alone
    listed: Context | None = None
    choice: int = 0  # its place in the beam, as far as it can be told without context

    @property
    def best(self) -> Hypothesis:
        return self.beam[self.choice]


def allowed_languages(network: Network, tags: str | None) -> tuple[str, ...]:
    return parse_languages(tags, network.head.languages if network.encoder.head else None)


def row_languages(network: Network, id: str, tags: str | None) -> tuple[str, ...]:
    try:
        return allowed_languages(network, tags)
    except SteerMoEError as error:
        raise SteerMoEError(f"{id}: {error}") from error


def read_clips(network: Network, rows: Iterable[Row], language: str | None) -> Iterator[Turn | SteerMoEError]:
    """Each row as one turn on its own, or why it cannot be had. A `language` replaces the rows' own."""
    allowed_languages(network, language)  # a bad option is one error, not one for each row

    def read(row: Row) -> Turn | SteerMoEError:
        try:
            languages = row_languages(network, row.id, language or row.language)
            return Turn(row.id, row.read(network.encoder.window), languages, row.start or 0.0)
        except SteerMoEError as error:
            return error

    return map(read, rows)


def turn_size(network: Network, turn: Turn, stock: bool = False) -> float:
    """What it takes of a batch. `stock` counts the stock encoder's padding."""
    return max(network.padded_seconds(turn.seconds, stock), SHORTEST_SECONDS)


def batch_seconds(network: Network) -> float:
    return BATCH_SECONDS * network.placement.batch_scale


def windows(network: Network, items: Iterable[Turn | Other], stock: bool = False) -> Iterator[list[Turn | Other]]:
    """A few batches' worth at a time, so that memory does not grow with the stream."""
    window: list[Turn | Other] = []
    size = 0.0
    for item in items:
        window.append(item)
        size += sum(turn_size(network, clip, stock) for clip in item.clips) if isinstance(item, Turn) else 0.0
        if size >= WINDOW_BATCHES * batch_seconds(network):
            yield window
            window, size = [], 0.0
    if window:
        yield window


@torch.inference_mode()
def in_batches(
    network: Network, work: Callable[[list[Turn]], Sequence[R]], turns: Sequence[Turn], stock: bool = False
) -> list[R]:
    return map_batched(work, turns, [turn_size(network, turn, stock) for turn in turns], batch_seconds(network))


def map_heard(network: Network, work: Callable[[list[int]], Sequence[R]], heard: Sequence[Heard]) -> list[R]:
    """For more work through the head; it gets the indices of a batch."""
    sizes = [turn_size(network, found.turn) for found in heard]
    return map_batched(work, range(len(heard)), sizes, batch_seconds(network) / 4)


def map_turns(
    network: Network, work: Callable[[list[Turn]], Sequence[R]], items: Iterable[Turn | Other], stock: bool = False
) -> Iterator[R | Other]:
    """Apply `work` to batches of a stream's turns. Each result comes once, in order."""
    for window in windows(network, items, stock):
        results = iter(in_batches(network, work, [item for item in window if isinstance(item, Turn)], stock))
        yield from (next(results) if isinstance(item, Turn) else item for item in window)
