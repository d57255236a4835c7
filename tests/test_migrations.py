"""Model folders as earlier releases wrote them."""

import json

import pytest
import safetensors.torch
import torch
from tiny import build, encode, first_passes, hiss, note_calls, sound

import steermoe
from steermoe import store
from steermoe.decoding.turns import Turn
from steermoe.store import CONFIG, LANGUAGES, WEIGHTS, save_model

SHAPE = {"experts": 4, "lora": None, "pool": 50, "pooling": "average", "rank": 2, "window": False, "tail": 2.0}
SHAPE |= {"lead": 0.25, "instruction": "Transcribe the audio."}


@pytest.fixture
def core(whisper, llm):
    return build(whisper, llm, **SHAPE)


def write(folder, core, format, probe=None):
    bases = {name: getattr(core.config.architecture, name).model_dump() for name in ("encoder", "llm")}
    config = {
        "format": format,
        "architecture": bases | SHAPE,
        "skills": ["answer", "draft", "write"],
        "decode": "joint",
        "joint": {"evidence": "text", "text": 0.2, "audio": 0.3},
    }
    if format >= 2:
        config["context"] = "both"
    if format >= 3:
        config["architecture"] |= {"llm_lora": None, "attention": None}
        config |= {"languages": ["de", "th"] if probe else [], "kept_tail": None}
    folder.mkdir()
    (folder / CONFIG).write_text(json.dumps(config))
    probe = {f"language.{name}": tensor for name, tensor in (probe or {}).items()}
    safetensors.torch.save_file(core.aligner.state_dict() | probe, folder / WEIGHTS)
    return folder


@pytest.mark.parametrize("format", [1, 2, 3])
def test_it_loads_and_transcribes_and_its_files_stay_as_they_are(core, tmp_path, format):
    folder = write(tmp_path / "old", core, format)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    model = steermoe.load(folder, dtype="float32")
    config = model.core.config
    assert config.context == ("none" if format == 1 else "both")
    assert (config.rescorer.evidence, config.rescorer.text.llm, config.rescorer.audio.llm) == ("text", 0.2, 0.3)
    clips = [encode(sound(1, seed)) for seed in range(5)]
    ours, theirs = (list(side.transcribe_many(clips, decode="draft")) for side in (model, steermoe.Model(core)))
    assert ours == theirs and any(found.text for found in ours)
    assert any(found.segments[0].words for found in model.transcribe_many(clips, words=True))
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("order", [1, -1])
@torch.no_grad()
def test_the_language_probe_of_format_3_still_decides_and_survives_saving(core, tmp_path, order):
    clips = [sound(1), hiss(1)][::order]
    means = core.encoder.base.norm(core.encoder.encode(clips).hidden)[:, :50].mean(1)
    centre = means.mean(0)
    probe = {"centre": centre, "spread": torch.ones(16), "directions": torch.nn.functional.normalize(means - centre)}
    old = steermoe.load(write(tmp_path / "old", core, 3, probe), dtype="float32").core
    save_model(old, tmp_path / "new", "")
    for model in (old, steermoe.load(tmp_path / "new", dtype="float32").core):
        found = first_passes(model, [Turn("", clip, ("de", "th")) for clip in clips], beam=1)
        assert [first.language for first in found] == ["de", "th"]


def test_the_hub_is_asked_for_an_identifier_only_in_a_format_that_has_one(core, tmp_path, monkeypatch):
    probe = {"centre": torch.zeros(16), "spread": torch.ones(16), "directions": torch.eye(2, 16)}
    save_model(steermoe.load(write(tmp_path / "old", core, 3, probe)).core, tmp_path / "new", "")
    monkeypatch.setattr(store, "cached", lambda *_: True)
    monkeypatch.setattr(store, "hub_file", lambda base, name: tmp_path / base.id.removeprefix("someone/") / name)
    fetched, read = (note_calls(monkeypatch, store, name) for name in ("hub_file", "read_tensors"))
    assert steermoe.load("someone/new").core.config.languages == ("de", "th")
    assert [path.name for (path,) in read] == [WEIGHTS, LANGUAGES]
    assert steermoe.load("someone/old").core.config.languages == ("de", "th")
    assert [base.id for base, name in fetched if name == LANGUAGES] == ["someone/new"]
