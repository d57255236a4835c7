from itertools import count

import pytest
from tiny import sound

import steermoe
from steermoe.store import WEIGHTS
from steermoe.training.loop import count_steps
from steermoe.training.recipe import Stage


@pytest.mark.parametrize(
    ("length", "expected"),
    [
        ({}, 10),
        ({"steps": 35}, 35),
        ({"epochs": 2.5}, 25),
        ({"steps": 35, "epochs": 3}, 30),
        ({"steps": 7, "epochs": 3}, 7),
    ],
)
def test_a_stage_lasts_for_the_lesser_of_its_steps_and_its_epochs(length, expected):
    assert count_steps(Stage(losses={"head": 1}, **length), range(10)) == expected


def test_a_huge_epoch_is_not_planned_to_its_end():
    assert count_steps(Stage(losses={"head": 1}, steps=500, epochs=6), count()) == 500


def test_each_validation_can_leave_a_model(train):
    stage = "stages={only: {losses: {llm: 1}, steps: 3}}"
    folder = train("model", stage, "run={snapshots: true, validate_every: 2}").folder
    early, last = (folder / "training" / name for name in ("only-2", "only-3"))
    assert (early / WEIGHTS).read_bytes() != (last / WEIGHTS).read_bytes() == (folder / WEIGHTS).read_bytes()
    assert steermoe.load(early).transcribe(sound(0.3), rate=16000, language="en").language == "en"
