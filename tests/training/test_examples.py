from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from steermoe.manifest import read_manifest
from steermoe.training import augment
from steermoe.training.corpus import check_rows
from steermoe.training.examples import Plan, Planner, Renderer
from steermoe.training.recipe import Augment, Data


@pytest.fixture
def clips(core, manifest):
    return [clip for clip in check_rows(core, read_manifest(manifest), 0, "") if clip.text]


def test_a_plain_epoch_has_every_clip_once(core, clips):
    batches = list(Planner(core, clips, Augment(), 0).epoch([0], 9))
    assert Counter(plan.clips[0] for batch in batches for plan in batch) == Counter(clips)
    assert max(map(len, batches)) == 3


def test_balance_evens_out_the_languages(core, clips):
    batches = Planner(core, clips * 50, Augment(), 1).epoch([0], 60)
    counts = Counter(plan.clips[0].language for batch in batches for plan in batch)
    assert counts["de"] == pytest.approx(counts["en"], rel=0.1)


def test_a_stage_can_ask_for_a_share_of_questions(core, manifest):
    clips = check_rows(core, read_manifest(manifest), 0, "") * 50
    plans = [plan for batch in Planner(core, clips, Augment(), 0, answers=0.5).epoch([0], 60) for plan in batch]
    assert np.mean([plan.clips[0].row.answer is not None for plan in plans]) == pytest.approx(0.5, abs=0.05)


def test_augmented_examples_fit_the_window_and_keep_their_words(core, clips):
    core.encoder.window = window = 2.0
    changes = Augment(**dict.fromkeys(Augment.model_fields, 0.7))
    for batch in Planner(core, clips * 10, changes, 0).epoch([0], 60):
        for plan, example in zip(batch, Renderer(changes, Data(), window)(batch), strict=True):
            assert 0 < len(example.samples) <= window * 16000
            assert example.samples.dtype == np.float32 and np.isfinite(example.samples).all()
            assert example.text == " ".join(clip.text for clip in plan.clips)
            assert len({clip.language for clip in plan.clips}) <= 1


def test_a_clip_that_is_a_little_longer_than_its_row_says_still_fits(clips):
    plan = Plan((replace(clips[0], seconds=0.299),), (1.0, 0.701), None, 0)
    assert len(Renderer(Augment(), Data(), 2.0)([plan])[0].samples) == 32000


def test_speeding_up_does_not_fold_high_tones_down():
    time = np.arange(16000) / 16000
    low, high = (augment.speed(np.sin(2 * np.pi * hertz * time).astype("f"), 1.2) for hertz in (1000, 7800))
    assert len(low) == pytest.approx(16000 / 1.2, abs=2)
    assert np.abs(np.fft.rfft(low)).argmax() == pytest.approx(1000, abs=1) and high.std() < low.std() / 30
