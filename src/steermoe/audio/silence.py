"""The silence within a turn, which the encoder need not hear.

It is told by level, since the voice detector misses the starts of some words and takes 3% of the encoder's time. It is
cut out of the samples: Parakeet cannot read features that were normalised with a silence that it then does not get.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.audio.voice import loudness

QUIET = 20.0  # dB below a clip's level, which is what its loudest LOUDEST seconds all reach
LOUDEST = 0.4  # longer than a knock
ONSET = 10.0  # dB above the frames before; a far voice rises so with each syllable, but noise and reverberation do not
MARGIN = 0.16  # seconds that are kept on each side of a sound


def without_silence(samples: Waveform, frame_rate: float) -> tuple[Waveform, list[int]]:
    """The frames near a loud one or an onset, joined.

    With them comes, for each frame that was cut out ahead of the last of them, how many of them precede it.
    """
    if len(samples) < LOUDEST * SAMPLE_RATE:
        return samples, []
    hop, margin = round(SAMPLE_RATE / frame_rate), round(MARGIN * frame_rate)
    # The difference takes out rumble, which would hide a quiet voice.
    level = 10 * np.log10(loudness(np.diff(samples, prepend=samples[0]), hop) + 1e-20)
    loud = level > np.sort(level)[-round(LOUDEST * frame_rate)] - QUIET
    onset = level > sliding_window_view(np.pad(level, (margin, 0), "edge"), margin + 1).min(1) + ONSET
    kept = sliding_window_view(np.pad(loud | onset, margin), 2 * margin + 1).any(1)
    before = kept.cumsum()[~kept]
    return samples[kept.repeat(hop)[: len(samples)]], before[before < kept.sum()].tolist()
