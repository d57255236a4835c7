"""Recordings in which each channel has a voice of its own, as in calls."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from steermoe.audio.reading import Sound, Span, Waveform
from steermoe.audio.voice import FRAME, find_turns, loudness

DOMINANT = 8.0  # times the power of every other channel
OWN_FRAMES = 10  # in which it dominates, for a channel to have a voice of its own
ALIKE = 0.3  # the correlation of two channels' changes of level, from which they are taken to carry the same sound
LEAK = 0.01  # of a channel's loud frames, in power: what is below may have leaked from another

Array = NDArray[np.float32]


def _powers(block: Waveform) -> tuple[Array, Array]:
    """For each channel and frame, its power over a third of a second, and that of the loudest other channel."""
    power = np.array([np.convolve(row, np.ones(11))[5:-5] for row in loudness(block)], np.float32)
    return power, np.array([np.delete(power, channel, 0).max(0) for channel in range(len(power))])


def voiced_channels(sound: Sound, crosstalk: bool) -> list[int]:
    """Those that are at times the loudest, if their levels rise and fall apart.

    With `crosstalk` they may share much of their sound instead, as long as one of them mostly drowns the rest.
    """
    loudest, drowning, loud, levels = np.zeros(1), np.zeros(1), 0, []
    for block in sound.channels():
        if len(block) == 1:
            return []
        power, others = _powers(block)
        heard = power.max(0) > max(1e-3 * power.max(), 1e-7)
        loudest, drowning = (
            count + ((power > times * others) & heard).sum(1) for count, times in ((loudest, 2), (drowning, DOMINANT))
        )
        loud += heard.sum()
        levels.append(loudness(block))
    if crosstalk and drowning.sum() > loud / 2 and len(own := np.flatnonzero(drowning >= OWN_FRAMES)) > 1:
        return own.tolist()
    own = np.flatnonzero(loudest >= OWN_FRAMES)
    return own.tolist() if len(own) > 1 and _likeness(np.concatenate(levels, 1)[own]) < ALIKE else []


def _likeness(levels: Array) -> float:
    """Of the two most alike rows of (channels, frames). In decibels, so that a gust on one counts for little."""
    floor = LEAK * np.quantile(levels, 0.95, axis=1, keepdims=True) + 1e-12
    return np.corrcoef(np.diff(np.log(levels + floor)))[np.triu_indices(len(levels), 1)].max()


def turns_on_channel(sound: Sound, channel: int, longest: float) -> Iterator[Span]:
    """In seconds of the whole recording."""

    def without_crosstalk(block: Waveform) -> Waveform:
        power, others = _powers(block)
        return block[channel] * np.repeat(DOMINANT * power[channel] > others[channel], FRAME)[: block.shape[1]]

    for piece in find_turns(map(without_crosstalk, sound.channels()), longest):
        yield Span(sound.span.start + piece.start, piece.end - piece.start, channel)
