"""Recordings in which each channel has a voice of its own, as in calls."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from steermoe.audio.reading import Sound, Span
from steermoe.audio.voice import FRAME, Piece, TurnFinder, loudness

DOMINANT = 8.0  # times the power of every other channel
OWN_FRAMES = 10  # in which it dominates, for a channel to have a voice of its own
ALIKE = 0.3  # the correlation of two channels' changes of level, from which they are taken to carry the same sound
LEAK = 0.01  # of a channel's loud frames, in power: what is below may have leaked from another

Array = NDArray[np.float32]


def _powers(level: Array) -> tuple[Array, Array]:
    """For each channel and frame of `level`, its power over a third of a second, and the loudest other channel's."""
    power = np.array([np.convolve(row, np.ones(11))[5:-5] for row in level], np.float32)
    return power, np.array([np.delete(power, channel, 0).max(0) for channel in range(len(power))])


def voiced_channels(sound: Sound, crosstalk: bool) -> list[int]:
    """Those that are at times the loudest, if their levels rise and fall apart.

    With `crosstalk` they may share much of their sound instead, as long as one of them mostly drowns the rest.
    """
    loudest, drowning, loud, levels = np.zeros(1), np.zeros(1), 0, []
    for block in sound.channels():
        if len(block) == 1:
            return []
        levels.append(loudness(block))
        power, others = _powers(levels[-1])
        heard = power.max(0) > max(1e-3 * power.max(), 1e-7)
        loudest, drowning = (
            count + ((power > times * others) & heard).sum(1) for count, times in ((loudest, 2), (drowning, DOMINANT))
        )
        loud += heard.sum()
    if crosstalk and drowning.sum() > loud / 2 and len(own := np.flatnonzero(drowning >= OWN_FRAMES)) > 1:
        return own.tolist()
    own = np.flatnonzero(loudest >= OWN_FRAMES)
    return own.tolist() if len(own) > 1 and _likeness(np.concatenate(levels, 1)[own]) < ALIKE else []


def _likeness(levels: Array) -> float:
    """Of the two most alike rows of (channels, frames). In decibels, so that a gust on one counts for little."""
    floor = LEAK * np.quantile(levels, 0.95, axis=1, keepdims=True) + 1e-12
    return np.corrcoef(np.diff(np.log(levels + floor)))[np.triu_indices(len(levels), 1)].max()


def turns_on_channels(sound: Sound, channels: Sequence[int], longest: float) -> list[Span]:
    """Channel after channel, in seconds of the whole recording, from one reading of it."""
    finders = {channel: TurnFinder(longest) for channel in channels}
    spans: dict[int, list[Span]] = {channel: [] for channel in channels}

    def note(channel: int, pieces: list[Piece]) -> None:
        spans[channel] += (Span(sound.span.start + piece.start, piece.end - piece.start, channel) for piece in pieces)

    for block in sound.channels():
        power, others = _powers(loudness(block))
        without_crosstalk = block * np.repeat(DOMINANT * power > others, FRAME, 1)[:, : block.shape[1]]
        for channel, finder in finders.items():
            note(channel, finder.push(without_crosstalk[channel]))
    for channel, finder in finders.items():
        note(channel, finder.close())
    return [span for own in spans.values() for span in own]
