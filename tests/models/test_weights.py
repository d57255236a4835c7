import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny import CPU, note_calls

from steermoe.models import weights
from steermoe.models.config import Base
from steermoe.models.pretrained import causal_llm


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", tmp_path / "cache")
    return tmp_path / "cache"


def logits(folder):
    model = causal_llm(Base(id=str(folder)), replace(CPU, int8=True))
    return model(torch.tensor([[3, 4, 5]])).logits


def test_weights_are_converted_once_and_again_if_their_file_is_cut(llm, cache, monkeypatch):
    conversions, first = note_calls(monkeypatch, weights, "save_file"), logits(llm)
    assert torch.equal(logits(llm), first) and len(conversions) == 1
    (file,) = cache.rglob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-100])
    assert torch.equal(logits(llm), first) and len(conversions) == 2


def test_other_weights_in_the_same_folder_get_a_file_of_their_own(llm, cache, tmp_path):
    before = logits(folder := shutil.copytree(llm, tmp_path / "llm"))
    negated = {name: -tensor for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(negated, folder / "model.safetensors", {"format": "pt"})
    assert not torch.allclose(logits(folder), before) and len([*cache.rglob("*.safetensors")]) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(llm, cache, caplog):
    wanted = logits(llm)
    shutil.rmtree(cache)
    cache.write_text("not a folder")
    assert torch.equal(logits(llm), wanted) and "HF_ASSETS_CACHE" in caplog.text
