"""The silence within a turn, which the encoder need not hear.

Two tests must agree on it: the voice detector misses the starts of some words, and a far voice is as quiet as a pause.
It is cut out of the samples, since Parakeet cannot read features that were normalised with frames that it does not get.
"""

import numpy as np
from numpy.typing import NDArray

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.audio.voice import FRAME, SPEECH, loudness, voice_activity

QUIET = 100.0  # a clip's level has this many times the power of its silence, at least
LOUDEST = 0.4  # seconds, which all reach a clip's level; a knock is shorter
MARGIN = 0.16  # seconds that are kept around a sound
WORTHWHILE = 0.05  # of a clip; to skip less would hardly repay the time of the voice detector


def without_silence(samples: Waveform, frame_rate: float) -> tuple[Waveform, list[int]]:
    """The other frames, joined; and for each one that was cut out ahead of the last of those, how many precede it."""
    if len(samples) < LOUDEST * SAMPLE_RATE:
        return samples, []
    hop, margin = round(SAMPLE_RATE / frame_rate), round(MARGIN * frame_rate)
    level = loudness(np.diff(samples, prepend=samples[0]), hop)  # the difference takes out rumble
    kept = _widened(QUIET * level >= np.sort(level)[-round(LOUDEST * frame_rate)], margin, margin)
    if kept.mean() > 1 - WORTHWHILE:
        return samples, []
    speech = (voice_activity(samples) >= SPEECH).repeat(FRAME)[: len(samples)]
    kept |= _widened(loudness(speech.astype(np.float32), hop) > 0, margin, 0)  # the detector starts and stops late
    before = kept.cumsum()[~kept]
    return samples[kept.repeat(hop)[: len(samples)]], before[before < kept.sum()].tolist()


def _widened(frames: NDArray[np.bool_], before: int, after: int) -> NDArray[np.bool_]:
    return np.convolve(frames, np.ones(before + 1 + after))[before:][: len(frames)] > 0
