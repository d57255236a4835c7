import json
from dataclasses import replace

import pytest
import torch
from tiny import CPU, save_llm
from transformers import AutoConfig, AutoModelForCausalLM

from steermoe.models.config import Base
from steermoe.models.llm.causal import LLM
from steermoe.models.llm.granite import load_granite
from steermoe.models.llm.loader import load_llm


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("granite")
    save_llm(folder, "granite")  # for its tokenizer
    dense = json.loads((folder / "config.json").read_text())
    settings = {name: dense[name] for name in ("vocab_size", "eos_token_id", "bos_token_id", "initializer_range")}
    settings |= {"hidden_size": 32, "shared_intermediate_size": 48, "num_hidden_layers": 2, "mamba_n_heads": 4}
    settings |= {"num_attention_heads": 4, "num_key_value_heads": 2, "layer_types": ["attention"] * 2}
    settings |= {"num_local_experts": 0, "position_embedding_type": "rope", "rope_theta": 100, "rope_scaling": None}
    settings |= {"embedding_multiplier": 12.0, "logits_scaling": 4.0, "residual_multiplier": 0.3}
    settings |= {"attention_multiplier": 0.2, "tie_word_embeddings": True}
    torch.manual_seed(0)
    config = AutoConfig.for_model("granitemoehybrid", **settings)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config.to_dict() | settings))  # in the keys of the published one
    return Base(id=str(folder))


@pytest.fixture(scope="module")
def stock(base):
    return load_llm(base, CPU)


def asked(llm):
    prompts = [llm.chat.around(text, None) for text in ("Go.", "Say it again, please.")]
    return prompts, [[llm.chat.target(text) for text in ("to be", "to bees", "two")]] * 2


@pytest.mark.parametrize(
    ("placement", "error"),
    [(CPU, 1e-5), (replace(CPU, int8=True), 0.03), (replace(CPU, int8=True, dtype=torch.bfloat16), 0.03)],
)
def test_it_scores_as_transformers_does(base, stock, placement, error):
    ours = LLM(load_granite(base, placement), stock.chat.tokenizer)
    assert ours.scores_side_by_side and len(ours.layers) == 2
    for found, wanted in zip(ours.score(*asked(ours)), stock.score(*asked(stock)), strict=True):
        assert found == pytest.approx(wanted, rel=error)


@pytest.mark.parametrize("beam", [1, 3])
def test_it_writes_as_transformers_does_from_prompts_of_unlike_lengths(base, stock, beam):
    ours = LLM(load_granite(base, CPU), stock.chat.tokenizer)
    found, wanted = (llm.write(asked(llm)[0], [6, 9], beam, stop_loops=False) for llm in (ours, stock))
    assert [(own.text, pytest.approx(own.logprob, rel=1e-4)) for own in found] == [(h.text, h.logprob) for h in wanted]


def test_a_gradient_reaches_its_audio_tokens_as_in_transformers(base, stock):
    def gradient(llm):
        audio = torch.linspace(-1, 1, 96).view(3, 32).requires_grad_()
        forced = llm.force([llm.chat.around("Go.", audio)], [[llm.chat.target("to be")]])
        return torch.autograd.grad(torch.nn.functional.cross_entropy(forced.logits, forced.targets), audio)[0]

    torch.testing.assert_close(gradient(LLM(load_granite(base, CPU), stock.chat.tokenizer)), gradient(stock))


def test_another_llm_is_left_to_transformers(llm):
    assert load_granite(Base(id=llm), CPU) is None
