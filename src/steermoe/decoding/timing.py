"""Word times, from the head's own alignment of a text with its clip."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.audio.voice import loudness
from steermoe.decoding.turns import Heard, Turn, map_heard
from steermoe.models.encoders.base import Alignment, Encoded
from steermoe.models.network import Network
from steermoe.text.normalize import written_words
from steermoe.transcripts.results import Word

STEP = 0.02  # seconds between two readings of loudness
QUIET = 1e-3  # of a word's loudest moment, in power


def monotonic(affinity: NDArray[np.float64]) -> list[int]:
    """The first frame of each row of (rows, frames), on the path that takes them in order and gains the most."""
    sums = np.pad(affinity.cumsum(1), ((0, 0), (1, 0)))
    best, entries = sums[0], []
    for row in sums[1:]:
        entries.append(best - row)  # for each frame, the worth of beginning this row there
        best = row + np.maximum.accumulate(entries[-1])
    starts = [affinity.shape[1]]
    for entry in reversed(entries):
        starts.append(int(entry[: starts[-1] + 1].argmax()))
    return [0, *starts[:0:-1]]


def _words(turn: Turn, text: str, offsets: Sequence[int], times: Sequence[float]) -> tuple[Word, ...]:
    """From the `times` at which the characters at `offsets` are reached. Pauses are trimmed off each word."""
    level, words, last = loudness(turn.samples, int(STEP * SAMPLE_RATE)), [], 0
    found = written_words(text)
    offsets, firsts = np.unique(offsets, return_index=True)  # type: ignore[assignment]
    # A token's space belongs to its word, so a word begins where the one before it ends.
    bounds = np.interp([0, *(word.end() for word in found)], offsets, np.array(times)[firsts]).clip(0, turn.seconds)
    for word, start, end in zip(found, bounds, bounds[1:], strict=False):
        first = round(start / STEP)
        if (own := level[first : round(end / STEP)]).any():
            loud = np.flatnonzero(own >= QUIET * own.max())
            start, end = max(start, (first + loud[0]) * STEP), min(end, (first + loud[-1] + 1) * STEP)
        words.append(
            Word(round(float(turn.start + start), 3), round(float(turn.start + end), 3), text[last : word.end()])
        )
        last = word.end()
    return tuple(words)


def time_words(network: Network, heard: Sequence[Heard], texts: Sequence[str]) -> list[tuple[Word, ...]]:
    """A model without a draft has no alignment: its words are spread over the turn by their lengths."""
    if "draft" not in network.config.skills:
        return [_words(h.turn, text, [0, len(text)], [0, h.turn.seconds]) for h, text in zip(heard, texts, strict=True)]

    def align(batch: list[int]) -> list[Alignment]:
        encoded = Encoded.join([heard[index].encoded for index in batch])
        fitting = [texts[index] if network.head.fits(texts[index]) else "" for index in batch]
        return network.head.align(encoded, fitting, [heard[index].language or "en" for index in batch])

    timed, rate = [], network.encoder.frame_rate
    for found, text, alignment in zip(heard, texts, map_heard(network, align, heard), strict=True):
        starts = monotonic(alignment.affinity[:, : 1 + int(found.turn.seconds * rate)].double().cpu().numpy())
        timed.append(_words(found.turn, text, [*alignment.starts, len(text)], [start / rate for start in starts[1:]]))
    return timed
