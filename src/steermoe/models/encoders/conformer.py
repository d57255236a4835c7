"""What the Conformer encoders share: they take a clip of any length as it is."""

import numpy as np
from torch import Tensor

from steermoe.audio.reading import SAMPLE_RATE, Waveform

SHORTEST = SAMPLE_RATE // 10  # samples; features are normalised by their variance, which takes a few frames


class Conformer:
    window = 30.0  # attention's memory grows with the square of the length
    stock_tail = 0.0
    cpu_batch = 32.0

    def _padded(self, clip: Waveform, tail: float) -> Waveform:
        silence = max(int(min(tail * SAMPLE_RATE, self.window * SAMPLE_RATE - len(clip))), SHORTEST - len(clip))
        return np.pad(clip, (0, silence))

    def norm(self, hidden: Tensor) -> Tensor:
        """Each Conformer layer ends in its own norm, so there is no final one."""
        return hidden
