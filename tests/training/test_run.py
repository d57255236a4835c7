import json
import logging
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from tiny import Killed, build, encode, kill_at, note_calls, sound, weights, write_lines

import steermoe
from steermoe import SteerMoEError
from steermoe.manifest import Row
from steermoe.models.config import ModelConfig
from steermoe.models.llm.causal import LLM
from steermoe.models.steered import SteeredEncoder
from steermoe.store import WEIGHTS, find_model, read_tensors
from steermoe.training import loop, run, updates
from steermoe.training.corpus import Clip
from steermoe.training.recipe import Recipe


@pytest.mark.parametrize(
    ("encoder", "dtype", "overrides"),
    [
        ("whisper", "float32", []),
        ("whisper", "bfloat16", []),
        ("whisper", "bfloat16", ["model.experts=0", "model.lora=2"]),
        ("parakeet", "float32", []),  # it has BatchNorm
        ("tdt", "float32", []),
        ("w2v-bert", "float32", ["stages.steer.steps=0", "stages.read.losses.head=0"]),
    ],
)
def test_only_the_aligner_changes_and_it_stays_float32(
    train, encoders, manifest, monkeypatch, encoder, dtype, overrides
):
    manifest.write_text(manifest.read_text().replace('"de"', '"en"'))
    original, before = run.build_model, {}

    def tensors(core):
        models = {"encoder": core.encoder.base.model, "llm": core.llm.model, "aligner": core.aligner}
        return {
            (owner, name): tensor.detach().clone()
            for owner, model in models.items()
            for name, tensor in [*model.named_parameters(), *model.named_buffers()]
            if ".lora_" not in name
        }

    def build(*arguments):
        before["core"] = core = original(*arguments)
        before["tensors"] = tensors(core)
        return core

    monkeypatch.setattr(run, "build_model", build)
    saved = weights(train("model", f"model.encoder={encoders[encoder]}", *overrides, dtype=dtype))
    for (owner, name), tensor in tensors(before["core"]).items():
        assert torch.equal(tensor, before["tensors"][owner, name]) == (owner != "aligner"), name
    assert {tensor.dtype for tensor in saved.values()} == {torch.float32}


def test_a_resumed_run_equals_an_unbroken_one(train, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    unbroken = weights(train("unbroken"))
    # In the first stage, between the stages, during a save, and in the second stage's second epoch.
    kills = [
        (updates.Updater, "step", 3),
        (updates.Updater, "step", 2),
        (Path, "replace", 4),
        (updates.Updater, "step", 5),
    ]
    for kill in kills:
        with monkeypatch.context() as patch, pytest.raises(Killed):
            kill_at(patch, *kill)
            train("broken")
    resumed = weights(train("broken", "run.workers=1"))
    assert caplog.text.count("resuming") >= 3
    assert all(torch.equal(unbroken[name], resumed[name]) for name in unbroken)


def test_another_recipe_or_a_foreign_folder_is_not_overwritten(train, folder):
    before = weights(trained := train("run"))
    with pytest.raises(SteerMoEError, match="another recipe"):
        train("run", "seed=1")
    assert all(torch.equal(tensor, weights(trained)[name]) for name, tensor in before.items())
    (folder / "training").mkdir()
    with pytest.raises(SteerMoEError, match="something other than a training run"):
        train(folder.name)


def test_a_loss_that_is_not_finite_stops_the_run_with_its_checkpoint_whole(train, monkeypatch, tmp_path):
    original, calls = updates.compute_losses, []

    def failing(*arguments):
        calls.append(1)
        return {name: loss * (torch.nan if len(calls) > 2 else 1) for name, loss in original(*arguments).items()}

    monkeypatch.setattr(updates, "compute_losses", failing)
    with pytest.raises(SteerMoEError, match="not finite"):
        train("model", "stages.steer.steps=50")
    saved = read_tensors(tmp_path / "model/training/checkpoint.safetensors")
    assert len(calls) == 2 + loop.MAX_SKIPS
    assert saved["position"].tolist() == [0, 2, 0, 0]
    assert all(tensor.isfinite().all() for name, tensor in saved.items() if name != "best_loss")


def test_bad_clips_are_named_and_counted_before_training(train, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (tmp_path / "0.wav").unlink()
    (tmp_path / "1.wav").write_bytes(encode(sound(31)))
    (tmp_path / "2.wav").write_text("not audio")
    train("model")
    report = caplog.text.partition("steer ")[0]
    assert all(part in report for part in ("0.wav: No such", "1.wav: left out", "2.wav: is not audio", "2 left out"))


def test_whole_sessions_are_held_out(train):
    held = (train("model").folder / "training/valid.jsonl").read_text().splitlines()
    assert (len(held), len({json.loads(line)["session"] for line in held})) == (3, 1)


def test_the_teachers_outputs_are_cached(train, monkeypatch, manifest, tmp_path):
    manifest.write_text(manifest.read_text().replace("Clip ", "clip x").replace('."', '"'))
    settings = [f"run.cache={tmp_path / 'cache'}", "stages.steer.steps=0", "data.holdout=0", "data.crops=3"]
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at(patch, SteeredEncoder, "encode_stock", 1)
        train("asks", *settings)
    first = weights(train("first", *settings))
    kill_at(monkeypatch, SteeredEncoder, "encode_stock", 1)
    kill_at(monkeypatch, LLM, "write", 1)
    assert all(torch.equal(first[name], tensor) for name, tensor in weights(train("second", *settings)).items())


def test_each_group_has_its_own_learning_rate(train):
    first = train("first")
    rates = ["stages.steer.steps=0", "stages.read.lr={vectors: 0, router: 0, projection: 1e-3}"]
    before, after = weights(first), weights(train("second", f"start={first.folder}", *rates))
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == {"projection"}


@pytest.mark.parametrize(
    ("overrides", "modes"),
    [
        ([], ["joint", "draft", "llm"]),
        (["stages.read.steps=0"], ["joint", "draft"]),
        (["stages.read.losses={llm: 1}"], ["llm"]),  # the steering has moved away from under the decoder
        (["stages.read.losses={llm: 1}", "stages.read.lr={vectors: 0, router: 0}"], ["joint", "draft", "llm"]),
    ],
)
def test_a_model_records_what_it_can_do_and_does_it(train, overrides, modes):
    model = steermoe.load(train("model", *overrides).folder)
    assert model.core.config.modes == modes
    assert model.core.config.decode in modes
    assert model.transcribe(sound(0.3), rate=16000, language="en").language == "en"
    assert isinstance(model.ask("What?", sound(0.3), rate=16000, max_tokens=3), str)


@pytest.mark.parametrize(
    ("encoder", "loss"),
    [
        *(("whisper", loss) for loss in ("head", "window", "features", "llm", "ctc", "answer", "distill")),
        ("tdt", "head"),
    ],
)
def test_each_loss_falls(train, encoders, monkeypatch, encoder, loss):
    original, values = updates.Updater.step, []

    def recording(*arguments):
        values.append((losses := original(*arguments))[loss])
        return losses

    monkeypatch.setattr(updates.Updater, "step", recording)
    stage = f"{{losses: {{{loss}: 1}}, steps: 12, batch_seconds: 99, lr: {{vectors: 0.1, projection: 0.01}}}}"
    plain = ["augment={}", "data.holdout=0", "data.balance=0", "data.wordings={}"]
    train("model", f"stages={{only: {stage}}}", "model.pool=1", f"model.encoder={encoders[encoder]}", *plain)
    assert values[-1] < 0.98 * values[0]


def test_a_loss_without_targets_is_refused(train, manifest):
    manifest.write_text("".join(line for line in manifest.read_text().splitlines(True) if "answer" not in line))
    with pytest.raises(SteerMoEError, match=r"stages\.read\.losses\.answer=0"):
        train("model")


def test_a_row_may_leave_its_language_to_the_teacher(train, manifest):
    manifest.write_text(manifest.read_text().replace('"de"', '"zh,de"').replace('"en"', '"auto"'))
    assert "Languages: not given" not in (train("model").folder / "README.md").read_text()


def test_a_large_manifest_is_trusted_and_a_broken_clip_is_skipped_by_name(train, manifest, tmp_path, caplog):
    manifest.write_text(manifest.read_text().replace('"session"', '"duration": 0.5, "session"'))
    for index in (0, 3, 6, 9):  # one in each session, so also among the validation clips
        (tmp_path / f"{index}.wav").write_text("not audio")
    (tmp_path / "1.wav").unlink()
    assert train("model", "data.decode_up_to=5").scores
    assert "left out" in caplog.text.partition("1.wav: No such")[0]
    assert all(f"{index}.wav: is not audio" in caplog.text for index in (0, 3, 6, 9))
    assert "skipped" in caplog.text


def test_losses_reach_a_tracker(train):
    (events,) = train("model", "run.trackers=[tensorboard]").folder.glob("training/*/events.*")
    assert b"steer/train/head" in events.read_bytes() and b"read/valid/llm" in events.read_bytes()
    with pytest.raises(SteerMoEError, match="tensorbord is unknown"):
        train("other", "run.trackers=[tensorbord]")


@pytest.mark.parametrize(
    ("shape", "stage", "released"),
    [
        ({}, {"losses": {"head": 1}}, "2ced3ed9320f42fe"),
        (
            {"llm": "b", "attention": {}},
            {"losses": {"llm": 1}, "context": {}, "augment": {}, "patience": 2},
            "e11659b6cc8efcc0",
        ),
    ],
)
def test_the_fingerprint_is_that_of_released_checkpoints(shape, stage, released):
    """It hashes the dumps of the recipe and the architecture, so a key that is added to either needs `later_key`."""
    recipe = Recipe(model={"encoder": "a", **shape}, stages={"only": stage})
    model = SimpleNamespace(config=ModelConfig(architecture=recipe.model))
    clips = [Clip(Row(audio="a.wav", session="s", turn=1), 1.5, "digest", "Words.", "en")]
    assert run._fingerprint(model, recipe, clips, clips).hex().startswith(released)


def test_only_the_languages_of_the_data_are_steered(train, encoders):
    trained = train("model", f"model.encoder={encoders['tdt']}", "model.language_layer=1", "stages.read.steps=0")
    encoder, clips = steermoe.load(trained.folder, dtype="float32").core.encoder, [sound(1)]
    stock = build(encoders["tdt"], None, tail=0.1, experts=0).encoder.encode(clips).hidden
    assert [torch.equal(encoder.encode(clips, [code]).hidden, stock) for code in ("de", "en", "fr")] == [
        False,
        False,
        True,
    ]


def test_dev_clips_fit_the_rescorer_and_neither_train_nor_count_in_the_scores(train, tmp_path, monkeypatch):
    dev = write_lines(tmp_path / "dev.jsonl", [{"audio": "0.wav", "text": "Only in dev.", "language": "en"}])
    plain = train("plain", "stages.read.steps=0")
    fits = note_calls(monkeypatch, run, "fit_rescorer")
    trained = train("dev", "stages.read.steps=0", f"data.dev=[{dev}]")
    assert "Only in dev." in [row.text for row in fits[0][1]]
    assert trained.scores["draft"] == plain.scores["draft"]
    torch.testing.assert_close(weights(trained), weights(plain), atol=0, rtol=0)


def test_a_recipe_without_steps_fits_decoding_and_leaves_the_aligner_as_it_is(folder, manifest, tmp_path):
    overrides = [f"start={folder}", f"data.dev=[{manifest}]"]
    trained = steermoe.train(
        "whisper-decoding", manifest, output=tmp_path / "run", overrides=overrides, dtype="float32"
    )
    assert (trained.folder / WEIGHTS).read_bytes() == (folder / WEIGHTS).read_bytes()
    assert find_model(trained.folder)[0].skills == find_model(folder)[0].skills
