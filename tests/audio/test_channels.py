import numpy as np
import pytest
from tiny import CONTAINERS, encode, hiss, note_calls, sample, spoken

from steermoe.audio import reading
from steermoe.audio.channels import turns_on_channels, voiced_channels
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


@pytest.mark.parametrize("kind", CONTAINERS)
def test_two_voices_at_once_are_found_in_any_container(kind):
    right = np.pad(sample("question"), (32000, len(LEFT) - 32000 - len(sample("question"))))
    with open_audio(encode(np.stack([LEFT, right]), *CONTAINERS[kind])) as sound:
        turns = turns_on_channels(sound, voiced_channels(sound, crosstalk=False), 30)
    assert [turn.channel for turn in turns] == [0, 1]
    assert [turn.start for turn in turns] == pytest.approx([0, 2], abs=0.4)
    assert [turn.duration for turn in turns] == pytest.approx([len(LEFT) / 16000, 2.3], abs=0.6)


@pytest.mark.parametrize(("seconds", "readings"), [(10, 1), (40, 2)])
def test_a_clip_is_decoded_once_and_no_recording_again_for_each_channel(monkeypatch, seconds, readings):
    decoded = note_calls(monkeypatch, reading, "_file_frames")
    with open_audio(encode(np.stack([np.resize(side, seconds * 16000) for side in (LEFT, RIGHT)]))) as sound:
        turns = turns_on_channels(sound, voiced_channels(sound, crosstalk=False), 30)
    assert ({turn.channel for turn in turns}, len(decoded)) == ({0, 1}, readings)
