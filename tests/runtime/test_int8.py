import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file
from tiny import CHATS, CPU, build, save_llm, sound
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

import steermoe
from steermoe.models.model import SteerMoE
from steermoe.runtime.embedding import StoredEmbedding
from steermoe.runtime.int8 import Int8Linear, quantize, through_each
from steermoe.runtime.placement import choose_placement
from steermoe.runtime.products import PackedProduct, product_kind
from steermoe.store import load_model, save_model


@pytest.fixture
def linear():
    torch.manual_seed(0)
    return nn.Linear(256, 600).requires_grad_(False)


@pytest.fixture(params=["the CPU's own", "packed"])
def twin_of(request, monkeypatch):
    monkeypatch.setattr(
        "steermoe.runtime.int8.product_kind", product_kind if "own" in request.param else lambda: PackedProduct
    )
    return lambda layer: Int8Linear(*quantize(layer.weight), layer.bias)


def error(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


@pytest.mark.parametrize("width", [256, 48, 7])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_is_close_to_the_layer_at_any_width(twin_of, width, dtype):
    torch.manual_seed(0)
    layer, inputs = nn.Linear(width, 9).requires_grad_(False), torch.randn(2, 5, width)
    wanted = layer(inputs)
    found = twin_of(layer)(inputs.to(dtype))
    assert found.dtype == dtype and error(found, wanted) < 0.02


def test_layers_that_share_an_input_give_what_each_does_alone(twin_of, linear):
    layers, inputs = [twin_of(linear), twin_of(nn.Linear(256, 7).requires_grad_(False))], torch.randn(2, 5, 256)
    for some in (layers, [*layers, linear]):
        torch.testing.assert_close(through_each(some, inputs), [layer(inputs) for layer in some], atol=0, rtol=0)


def test_a_huge_channel_does_not_drown_the_others(twin_of, linear):
    inputs = torch.randn(20, 256)
    inputs[:, 3], linear.weight[:, 3] = 100, 0
    quiet = inputs.index_fill(1, torch.tensor(3), 0)
    twin = twin_of(linear)
    # What the channel adds through the rounded weights is the same in every row.
    offset = twin(inputs - quiet) - linear.bias
    assert error(twin(inputs) - offset, linear(inputs)) < 0.1  # one step of a plain scale is 0.79, which gives 0.23


def test_a_row_is_the_same_in_any_batch_and_none_or_zeros_do_no_harm(twin_of, linear):
    twin, row = twin_of(linear), torch.randn(1, 256).mul(64).round()
    batch = twin(torch.cat([1000 * torch.randn(7, 256), row, torch.zeros(1, 256)]))
    assert torch.equal(batch[7:8], twin(row)) and torch.equal(batch[8], linear.bias)
    assert twin(row[:0]).shape == (0, 600)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_stored_embedding_reads_its_rows_even_once_the_cache_is_cleared(tmp_path, dtype):
    table, tokens = torch.randn(50, 6).to(dtype), torch.tensor([[49, 0, 7], [7, 7, 1]])
    save_file({"before": torch.ones(3), "table": table}, path := tmp_path / "cached.safetensors")
    layer = StoredEmbedding(torch.zeros_like(table), path, "table")
    path.unlink()
    assert torch.equal(layer(tokens), table[tokens]) and layer(tokens[:0]).shape == (0, 3, 6)
    with pytest.raises(IndexError):
        layer(torch.tensor([50]))


@pytest.mark.parametrize("kind", CHATS)
def test_the_llm_scores_in_int8_and_answers_with_its_own_weights(kind, whisper, tmp_path):
    exact = build(whisper, save_llm(tmp_path, kind))
    tuned = SteerMoE(exact.config, replace(CPU, int8=True), load_model)
    prompt, beam = exact.llm.chat.around("Go.", None), [exact.llm.chat.target(text) for text in ("to be", "two bees")]
    wanted, found = (core.fast_llm.score([prompt], [beam])[0] for core in (exact, tuned))
    assert found != wanted and found == pytest.approx(wanted, rel=0.03)
    assert steermoe.Model(tuned).ask("Go.", max_tokens=12) == steermoe.Model(exact).ask("Go.", max_tokens=12)


def test_an_llm_that_reads_its_own_weights_keeps_them(whisper, llm, tmp_path):
    shutil.copytree(llm, tmp_path / "mamba")
    sizes = {"vocab_size": 300, "hidden_size": 16, "num_hidden_layers": 1, "state_size": 4}
    AutoModelForCausalLM.from_config(AutoConfig.for_model("falcon_mamba", **sizes)).save_pretrained(tmp_path / "mamba")
    tuned = SteerMoE(build(whisper, str(tmp_path / "mamba")).config, replace(CPU, int8=True), load_model)
    assert tuned.fast_llm is tuned.llm


@pytest.mark.parametrize("shape", [{}, {"lora": 2, "llm_lora": 2}])
def test_a_saved_model_hears_nearly_the_same(whisper, llm, tmp_path, shape):
    core = build(whisper, llm, **shape)
    for name, weight in core.aligner.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(0, 0.3)
    save_model(core, tmp_path, "")
    tuned = steermoe.load(tmp_path, device="cpu", dtype="int8")
    assert any(isinstance(layer, Int8Linear) for layer in tuned.core.encoder.base.blocks.modules()) == (not shape)
    assert error(tuned.core.encoder.encode([sound(1)]).hidden, core.encoder.encode([sound(1)]).hidden) < 0.06
    assert tuned.transcribe(sound(1), rate=16000, words=True).segments


def test_the_gradient_is_close_to_the_layers(twin_of, linear):
    inputs, weights = torch.randn(2, 300, 256, requires_grad=True), torch.randn(600) * 1e-9
    wanted, found = (
        torch.autograd.grad((layer(inputs).square() * weights).sum(), inputs)[0] for layer in (linear, twin_of(linear))
    )
    assert error(found, wanted) < 0.04


@pytest.mark.parametrize("kind", ["whisper", "tdt"])
def test_only_parakeet_trains_in_it(kind, llm, encoders):
    config = build(encoders[kind], llm).config
    core = SteerMoE(config, choose_placement("cpu", "int8", training=True), load_model)
    assert any(isinstance(layer, Int8Linear) for layer in core.encoder.base.model.modules()) == (kind != "whisper")
    core.decoder.score(core.encoder.encode([sound(1)]), ["to be"], ["en"]).sum().backward()
    assert core.aligner.steering.vectors.grad.abs().sum() > 0


def test_the_prediction_network_steps_nearly_the_same(encoders):
    config = build(encoders["tdt"], None).config
    exact, tuned = (
        SteerMoE(config, replace(CPU, int8=int8), load_model).decoder.model.decoder for int8 in (False, True)
    )
    state = torch.randn(3, 5, exact.lstm.hidden_size)
    for found, wanted in zip(tuned.step(0, *state), exact.step(0, *state), strict=True):
        assert 0 < error(found, wanted) < 0.02
