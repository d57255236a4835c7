from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import Killed, encode, kill_at, sound, weights, write_lines

import steermoe
from steermoe.manifest import Row
from steermoe.training.context import draw_context, mask_characters, neighbours
from steermoe.training.corpus import Clip
from steermoe.training.divide import share_out
from steermoe.training.examples import Planner, Renderer
from steermoe.training.recipe import Augment, Data, Neighbours
from steermoe.training.updates import Updater

CLIPS = [
    Clip(Row(audio=f"{i}.wav", session=str(i // 8), turn=i), 1, None, f"true {i}", "en", f"heard {i}")
    for i in range(16)
]


@given(st.lists(st.text(max_size=60), max_size=4), st.integers(0, 99))
def test_masking_takes_at_most_a_quarter(texts, seed):
    assert (
        0.75 * len("".join(texts))
        <= len("".join(mask_characters(texts, np.random.default_rng(seed))))
        <= len("".join(texts))
    )


def test_windows_vary_some_history_is_noisy_and_the_turns_own_text_is_never_there():
    random, settings = np.random.default_rng(0), Neighbours(masked=0)
    drawn = [draw_context(CLIPS[12], *neighbours(CLIPS)[12], settings, 0, random)[0] for _ in range(400)]
    assert {(len(c.past), len(c.future)) for c in drawn} == {(p, f) for p in (1, 2, 3, 4) for f in (0, 1, 2)}
    assert {int(turn.text.split()[1]) for context in drawn for turn in context.turns} == {8, 9, 10, 11, 13, 14}
    assert np.mean(["heard" in context.past[0].text for context in drawn]) == pytest.approx(0.2, abs=0.06)
    assert neighbours(CLIPS)[8][0] == ()


def test_negatives_come_from_another_session_and_keywords_from_both(core, monkeypatch):
    monkeypatch.setattr(Row, "read", lambda *_: sound(1))
    clips = [replace(clip, text=f"{['ants', 'bees'][index // 8]} {index}") for index, clip in enumerate(CLIPS)]
    plans = [plan for batch in Planner(core, clips, Augment(), 0, context=True).epoch([0], 99) for plan in batch]
    settings = Neighbours(noisy=0, masked=0, no_future=0, wrong=1, keywords=1)
    examples = Renderer(Augment(), Data(), 30, settings)([plan for plan in plans if plan.stranger])
    assert examples and all(sorted(own.context.keywords) == ["ants", "bees"] for own in examples)
    assert all(own.context.turns and own.context.turns[0].text[:4] != own.text[:4] for own in examples)


def test_the_three_stages_resume_exactly_and_the_last_trains_alone(whisper, llm, manifest, tmp_path, monkeypatch):
    stages = [
        f"stages.{name}.{key}" for name in ("align", "instruct", "context") for key in ("steps=3", "batch_seconds=12")
    ]
    shape = [
        f"model.encoder={whisper}",
        f"model.llm={llm}",
        "model.attention={width: 8, audio: 0.5}",
        "model.llm_lora=1",
    ]

    def train(recipe, name, *overrides):
        return steermoe.train(recipe, manifest, output=tmp_path / name, overrides=overrides, dtype="float32")

    whole = train("context", "whole", *stages, *shape)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at(patch, Updater, "step", 9)
        train("context", "broken", *stages, *shape, "run.save_every=1")
    torch.testing.assert_close(
        weights(train("context", "broken", *stages, *shape)), before := weights(whole), rtol=0, atol=0
    )
    assert before["attention.sites.0.gate"] != 0 and "context" in steermoe.load(whole.folder).core.config.skills

    after = weights(
        train("context-only", "more", f"start={whole.folder}", "stages.context.steps=2", "run.score_validations=true")
    )
    assert all(torch.equal(after[name], before[name]) for name in before if name.startswith(("steering", "projection")))
    assert after["attention.sites.0.gate"] != 0


def test_context_needs_sessions(train, manifest):
    write_lines(manifest, [{"audio": f"{index}.wav", "text": "A b.", "language": "en"} for index in range(4)])
    with pytest.raises(steermoe.SteerMoEError, match="no training row has a neighbour"):
        train("m", "stages.read={losses: {llm: 1}, context: {}}")


def test_a_transcript_is_shared_out_despite_errors_and_what_does_not_match_is_dropped():
    reference = "Good morning, Kathryn.\nWe have twenty things to do. 今天天气很好。"
    heard = ["good morning Catherine", "thanks for watching", "We have twenty thinks to do", "今天天汽很好"]
    assert share_out(reference, heard) == [
        "Good morning, Kathryn.",
        None,
        "We have twenty things to do.",
        "今天天气很好。",
    ]


def test_two_rows_of_one_clip_are_not_each_others_context():
    assert neighbours([CLIPS[0], CLIPS[0], CLIPS[1]])[0] == ((), (CLIPS[1],))


def test_consistency_with_context_in_the_prompt_and_a_dry_run_on_a_long_recording(train, recipe, manifest, tmp_path):
    stage = "stages.read={losses: {llm: 1, consistency: 0.1}, context: {noisy: 0}, steps: 2}"
    assert "context" in steermoe.load(train("m", "stages.steer.steps=0", stage).folder).core.config.skills
    (tmp_path / "long.wav").write_bytes(encode(sound(35)))
    assert steermoe.dry_run(recipe, write_lines(manifest, [{"audio": "long.wav", "text": "a"}])).clips >= 3
