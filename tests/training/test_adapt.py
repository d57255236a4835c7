"""Starting from another model, stopping early, and never handing back a worse one."""

import pytest
import torch
from tiny import Killed, kill_at, sound, weights

import steermoe
from steermoe import SteerMoEError
from steermoe.chat.hearing import hear_recordings
from steermoe.manifest import Row
from steermoe.options import DecodeOptions
from steermoe.recordings import Recording
from steermoe.store import WEIGHTS, find_model, read_tensors, save_model
from steermoe.training import loop, run, updates
from steermoe.training.recipe_files import read_recipe


@pytest.fixture
def adapt(manifest, tmp_path):
    def start(*overrides, name="adapted"):
        settings = ["stages.adapt.steps=2", "data.sounds=true", *overrides]
        return steermoe.train(
            "adapt", manifest, output=tmp_path / name, overrides=settings, device="cpu", dtype="float32"
        )

    return start


def start_says(monkeypatch, text):
    monkeypatch.setattr(run, "_hear_start", lambda recipe, placement, rows: {row.id: text(row) for row in rows})


def test_it_starts_from_the_shipped_model_unless_told_otherwise(folder, whisper):
    assert read_recipe("adapt").model == find_model("default")[0].architecture
    for start, overrides in (("whisper", []), (folder, [f"start={folder}"])):
        wanted = find_model(start)[0].architecture.model_copy(update={"tail": 1})
        assert read_recipe("adapt-whisper", overrides).model == wanted
    assert read_recipe("adapt", [f"model.encoder={whisper}"]).start is None


def test_before_is_the_starts_own_score(adapt, folder):
    trained = adapt(f"start={folder}")
    assert (
        trained.before == steermoe.load(folder, dtype="float32").evaluate(trained.folder / "training/valid.jsonl").score
    )
    assert [line.split()[0] for line in trained.summary().splitlines() if "errors" in line][-1] == "after"


def test_better_weights_are_kept(adapt, folder, monkeypatch):
    start_says(monkeypatch, lambda row: "wrong " * 999)
    trained, start = adapt(f"start={folder}"), read_tensors(folder / WEIGHTS)
    assert not trained.worse
    assert {name.split(".")[0] for name in start if not torch.equal(start[name], weights(trained)[name])} == {
        "steering"
    }


def test_questions_get_the_audio_tokens_that_they_got_before(train, adapt, monkeypatch):
    def tokens(trained):
        core = steermoe.load(trained.folder).core
        return hear_recordings(core, [Recording(Row.of("a"), sound(0.6), 16000)], DecodeOptions())[0].audio

    start_says(monkeypatch, lambda row: "wrong " * 999)
    first = train("first")
    once = adapt(f"start={first.folder}", name="once")
    twice = adapt(f"start={once.folder}", name="twice")
    assert not torch.equal(weights(first)["steering.vectors"], weights(twice)["steering.vectors"])
    assert torch.equal(tokens(first), tokens(once)) and torch.equal(tokens(first), tokens(twice))
    assert weights(train("together", f"start={twice.folder}")).keys() == weights(first).keys()


def test_worse_weights_are_not_handed_back(adapt, folder, whisper, monkeypatch):
    start_says(monkeypatch, lambda row: row.text)
    for name, setting in (("from", f"start={folder}"), ("anew", f"model.encoder={whisper}")):
        trained = adapt(setting, name=name)
        config, path = find_model(setting.partition("=")[2])
        assert "worse" in trained.summary()
        unpinned = {"architecture": {"encoder": {"revision"}}}
        assert find_model(trained.folder)[0].model_dump(exclude=unpinned) == config.model_dump(exclude=unpinned)
        torch.testing.assert_close(weights(trained), read_tensors(path) if path else {}, atol=0, rtol=0)


def test_it_needs_clips_to_compare_on(adapt, folder):
    with pytest.raises(SteerMoEError, match="give --valid"):
        adapt(f"start={folder}", "data.holdout=0")


def test_the_steering_can_get_a_new_projection_but_not_another_shape(train):
    first = train("first", "stages.read.steps=0")
    new = [f"start={first.folder}", "stages.steer.steps=0", "stages.read.lr={vectors: 0, router: 0}", "model.rank=3"]
    second = weights(train("second", *new))
    assert torch.equal(second["steering.vectors"], weights(first)["steering.vectors"])
    assert len(second["projection.0.weight"]) == 3
    with pytest.raises(SteerMoEError, match="differ in experts"):
        train("third", *new, "model.experts=2")


def test_a_stage_stops_with_its_best_weights_even_across_a_resume(train, monkeypatch):
    seen = []

    def validate(trainer, updater):
        seen.append(trainer.model.aligner.steering.vectors.detach().clone())
        return {"head": [3, 1, 2, 1.5][len(seen) - 1]}

    monkeypatch.setattr(loop.Trainer, "_validate", validate)
    settings = ["stages={only: {losses: {head: 1}, steps: 9, patience: 2}}", "run={validate_every: 1, save_every: 1}"]
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at(patch, updates.Updater, "step", 4)
        train("model", *settings)
    assert torch.equal(weights(train("model", *settings))["steering.vectors"], seen[1])
    assert len(seen) == 4 and not torch.equal(seen[1], seen[3])


def test_a_frozen_draft_keeps_its_weight_and_a_probe_drops_what_the_old_projection_knew(train, folder):
    stage = "stages={only: {losses: {answer: 1}, lr: {vectors: 0, router: 0}, probe: 2, steps: 1}}"
    first = train("first", f"start={folder}", "model={rank: 2}", stage, "stages.only.losses.llm=1")
    config = find_model(train("second", f"start={first.folder}", "model={}", stage).folder)[0]
    assert (config.skills, config.rescorer.text.llm) == (("answer", "draft"), 0.5)


def test_a_resume_after_the_start_has_changed_is_refused(adapt, folder, core):
    adapt(f"start={folder}")
    core.aligner.steering.scales.data += 1
    save_model(core, folder, "")
    with pytest.raises(SteerMoEError, match="another recipe or other data"):
        adapt(f"start={folder}")


def test_a_dry_run_finds_what_the_run_would_refuse(folder, manifest):
    with pytest.raises(SteerMoEError, match="differ in experts"):
        steermoe.dry_run("adapt", manifest, overrides=[f"start={folder}", "model.experts=3"])
