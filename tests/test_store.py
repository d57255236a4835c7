import json
import shutil

import pytest
import safetensors.torch
import torch
from tiny import save_whisper, sound

import steermoe
from steermoe import Model, SteerMoEError
from steermoe.store import CONFIG, WEIGHTS, read_tensors


def test_a_saved_model_says_the_same(core, folder):
    before, after = (
        model.transcribe(sound(1), rate=16000) for model in (Model(core), steermoe.load(folder, dtype="float32"))
    )
    assert before == after
    assert read_tensors(folder / WEIGHTS).keys() == core.aligner.state_dict().keys()


def edit_config(folder, change):
    config = json.loads((folder / CONFIG).read_text())
    change(config)
    (folder / CONFIG).write_text(json.dumps(config))


def drop_tensor(folder):
    tensors = read_tensors(folder / WEIGHTS)
    del tensors["steering.scales"]
    safetensors.torch.save_file(tensors, folder / WEIGHTS)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_config(folder, lambda c: c.update(format=99, new=1)), "format 99 is newer"),
        (lambda folder: edit_config(folder, lambda c: c["architecture"].update(experts=3)), "has shape"),
        (
            lambda folder: edit_config(folder, lambda c: c["architecture"].update(encoder=c["architecture"]["llm"])),
            "a llama model; encoders can be whisper",
        ),
        (drop_tensor, r"steering\.scales is missing"),
        (lambda folder: (folder / WEIGHTS).write_bytes(b"\x80\x04junk"), "damaged"),
        (lambda folder: (folder / CONFIG).unlink(), "not a model folder"),
    ],
)
def test_a_damaged_model_is_refused_by_name(folder, damage, message):
    damage(folder)
    with pytest.raises(SteerMoEError, match=message):
        steermoe.load(folder)


@pytest.mark.parametrize("lost", ["tokenizer*", "generation_config.json"])
def test_a_whisper_checkpoint_without_its_side_files_is_refused(tmp_path, lost):
    save_whisper(tmp_path)
    for path in tmp_path.glob(lost):
        path.unlink()
    with pytest.raises(SteerMoEError, match="copy them from"):
        steermoe.load(tmp_path)


def test_other_weights_of_the_same_shape_in_a_base_folder_are_refused_by_name(train, whisper, tmp_path):
    base = shutil.copytree(whisper, tmp_path / "base")
    folder = train("model", f"model.encoder={base}", "stages.read.steps=0").folder
    tensors = {name: tensor + 1 for name, tensor in read_tensors(base / "model.safetensors").items()}
    safetensors.torch.save_file(tensors, base / "model.safetensors", {"format": "pt"})
    with pytest.raises(SteerMoEError, match="base: holds other weights"):
        steermoe.load(folder)
    edit_config(folder, lambda config: config["architecture"]["encoder"].update(revision=None))
    assert steermoe.load(folder).core.config.modes


def test_pickled_weights_are_never_read(whisper, tmp_path):
    base = shutil.copytree(whisper, tmp_path / "base")
    torch.save(read_tensors(base / "model.safetensors"), base / "pytorch_model.bin")
    (base / "model.safetensors").unlink()
    with pytest.raises(SteerMoEError, match=r"base: .*model\.safetensors"):
        steermoe.load(base)
