"""The silence within a turn that is skipped."""

import numpy as np
import pytest
from tiny import sample, sound, spoken

from steermoe.audio.silence import without_silence

HOP = 1280


def hissing(samples):
    return samples + np.random.default_rng(0).normal(0, 1e-4, len(samples)).astype("f")


def test_pauses_go_and_speech_stays():
    samples = hissing(spoken(1, "yes", 1.5, "question", 2))
    rest, _ = without_silence(samples, 12.5)
    assert len(samples) - len(rest) > 3.5 * 16000
    assert np.square(rest).sum() > 0.9999 * np.square(samples).sum()


def test_each_frame_can_be_put_back_in_its_place():
    samples = hissing(spoken(1, "yes", 1.5, "question", 2))
    rest, skipped = without_silence(samples, 12.5)
    frames = np.arange(len(rest) // HOP)
    assert np.array_equal(rest[::HOP], samples[::HOP][frames + np.searchsorted(skipped, frames, "right")])


@pytest.mark.parametrize("before", [sample("meeting"), sound(1)], ids=["a near voice", "a tone"])
def test_a_far_voice_stays(before):
    far = sample("question") / 25
    rest, _ = without_silence(hissing(np.concatenate([before, far])), 12.5)
    assert np.square(rest[len(before) :]).sum() > 0.9 * np.square(far).sum()


@pytest.mark.parametrize(
    "samples", [sound(2), sound(0.1), spoken(2), spoken(0)], ids=["tone", "short", "zeros", "none"]
)
def test_a_clip_of_one_level_is_left_whole(samples):
    rest, skipped = without_silence(samples, 12.5)
    assert np.array_equal(rest, samples) and not skipped
