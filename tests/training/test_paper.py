"""Every system of the paper's tables, on small random models of its architectures."""

import pytest
import torch
from tiny import save_llm
from transformers import AutoModelForSpeechSeq2Seq, WhisperConfig

import steermoe
from steermoe.models.lora import LoRA
from steermoe.training.recipe_files import SHIPPED, read_recipe


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return save_llm(tmp_path_factory.mktemp("qwen"), "qwen2")


@pytest.mark.parametrize("name", sorted(path.stem for path in (SHIPPED / "paper").glob("*.yaml")))
def test_it_takes_a_step_and_its_dry_run_counts_what_it_trains(name, encoders, qwen, manifest, tmp_path):
    manifest.write_text(manifest.read_text().replace('"de"', '"en"').replace('"question"', '"text": "", "question"'))
    (encoder,) = (path for kind, path in encoders.items() if kind in read_recipe(name).model.encoder.id)
    small = [f"model.encoder={encoder}", f"model.llm={qwen}", "stages.align.steps=1", "run.workers=0", "data.holdout=0"]
    core = steermoe.load(steermoe.train(name, manifest, output=tmp_path / "model", overrides=small).folder).core
    assert core.config.skills == (("answer",) if "clotho" in name else ("write",))
    assert steermoe.dry_run(name, manifest, overrides=small).trainable == core.aligner.size


def test_lora_has_the_published_size():
    large = WhisperConfig(
        d_model=1280, encoder_layers=32, encoder_ffn_dim=5120, encoder_attention_heads=20, decoder_attention_heads=20
    )
    with torch.device("meta"):
        blocks = AutoModelForSpeechSeq2Seq.from_config(large).model.encoder.layers
        size = sum(parameter.numel() for parameter in LoRA(blocks, read_recipe("lora").model.lora).parameters())
    assert round(size / 1e6, 1) == 15.5
