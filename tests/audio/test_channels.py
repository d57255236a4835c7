import numpy as np
import pytest
from tiny import hiss, sample, spoken

from steermoe.audio.channels import voiced_channels
from steermoe.audio.reading import open_audio

LEFT = spoken("meeting")
RIGHT = np.resize(spoken(1, "order"), len(LEFT))
GUST = np.pad(5 * hiss(1), (0, len(LEFT) - 16000))


@pytest.mark.parametrize(
    ("channels", "voiced"),
    [
        ([LEFT, RIGHT], [0, 1]),
        ([LEFT + RIGHT / 30, RIGHT + LEFT / 30], [0, 1]),
        ([LEFT, LEFT], []),
        ([LEFT, np.roll(LEFT, 40) / 4], []),
        ([LEFT + RIGHT / 2, RIGHT + LEFT / 2], []),
        ([LEFT, 0 * LEFT], []),
        ([hiss(3, 0), hiss(3, 1)], []),
        ([LEFT + np.roll(GUST, 16000), LEFT + np.roll(GUST, 64000)], []),
        ([sample("yes")], []),
    ],
)
def test_channels_are_read_apart_only_if_each_has_its_own_voice(channels, voiced):
    with open_audio(np.stack(channels), rate=16000) as sound:
        assert voiced_channels(sound, crosstalk=False) == voiced
