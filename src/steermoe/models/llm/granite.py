"""The network of the dense Granite 4.0 models, with the names that its weights have on the hub.

It gives what transformers' own gives, and takes the same arguments. But it starts without that library's models, whose
import takes longer than all else that a short clip needs.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn

from steermoe.models.config import Base
from steermoe.models.hub import read_config
from steermoe.models.weights import fill
from steermoe.runtime.int8 import through_each
from steermoe.runtime.kernels import attend
from steermoe.runtime.placement import Placement


class Config(BaseModel):
    """What is read of config.json. The literals rule out the models of this type that have other parts."""

    model_type: Literal["granitemoehybrid"]
    layer_types: list[Literal["attention"]]
    num_local_experts: Literal[0]
    position_embedding_type: Literal["rope"]
    rope_scaling: None
    hidden_act: Literal["silu"]
    attention_bias: Literal[False]
    vocab_size: int
    eos_token_id: int
    max_position_embeddings: int
    hidden_size: int
    shared_intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    rms_norm_eps: float
    rope_theta: float
    embedding_multiplier: float
    attention_multiplier: float
    residual_multiplier: float
    logits_scaling: float

    @property
    def head_width(self) -> int:
        return self.hidden_size // self.num_attention_heads

    def get_text_config(self) -> Self:
        return self


@dataclass
class LayerCache:
    keys: Tensor  # (rows, heads, positions, head width), like the values
    values: Tensor


@dataclass
class KeyValueCache:
    layers: list[LayerCache]

    def get_seq_length(self) -> int:
        return self.layers[0].keys.shape[2]

    def reorder_cache(self, rows: Tensor) -> None:
        self.layers = [LayerCache(layer.keys[rows], layer.values[rows]) for layer in self.layers]


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, narrow = config.hidden_size, config.num_key_value_heads * config.head_width
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (
            nn.Linear(width, outputs, bias=False) for outputs in (width, narrow, narrow, width)
        )
        self.config = config

    def forward(self, hidden: Tensor, rotary: tuple[Tensor, Tensor], seen: Tensor, cache: LayerCache | None) -> Tensor:
        """`rotary` has the cosines and sines of the rotary position embedding."""

        def rotated(rows: Tensor) -> Tensor:
            return (rows * rotary[0]).addcmul_(rows.roll(self.config.head_width // 2, -1), rotary[1])

        projected = through_each((self.q_proj, self.k_proj, self.v_proj), hidden)
        queries, keys, values = (rows.unflatten(-1, (-1, self.config.head_width)).transpose(1, 2) for rows in projected)
        queries, keys = rotated(queries), rotated(keys)
        if cache:
            keys = cache.keys = torch.cat([cache.keys, keys], 2)
            values = cache.values = torch.cat([cache.values, values], 2)
        # The heads that share their keys are one head with that many times the queries.
        grouped = queries.reshape(*keys.shape[:2], -1, keys.shape[3]) * self.config.attention_multiplier
        mixed = attend(grouped, keys, values, seen, scaled=True).reshape(queries.shape)
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.input_linear = nn.Linear(config.hidden_size, 2 * config.shared_intermediate_size, bias=False)
        self.output_linear = nn.Linear(config.shared_intermediate_size, config.hidden_size, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        gates, values = self.input_linear(hidden).chunk(2, -1)
        return self.output_linear(F.silu(gates) * values)


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.self_attn, self.shared_mlp, self.share = Attention(config), FeedForward(config), config.residual_multiplier
        self.input_layernorm, self.post_attention_layernorm = (
            nn.RMSNorm(config.hidden_size, config.rms_norm_eps) for _ in range(2)
        )

    def forward(self, hidden: Tensor, *attending: Any) -> Tensor:
        hidden = hidden.add(self.self_attn(self.input_layernorm(hidden), *attending), alpha=self.share)
        return hidden.add(self.shared_mlp(self.post_attention_layernorm(hidden)), alpha=self.share)


class Granite(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = self.generation_config = config
        self.model = nn.Module()
        self.model.embed_tokens = nn.Embedding.from_pretrained(torch.empty(config.vocab_size, config.hidden_size))
        self.model.layers = nn.ModuleList(Layer(config) for _ in config.layer_types)
        self.model.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def layers(self) -> list[nn.Module]:
        return [*self.get_submodule("model.layers").children()]

    def get_input_embeddings(self) -> nn.Module:
        return self.get_submodule("model.embed_tokens")

    def get_output_embeddings(self) -> nn.Module:
        return self.lm_head

    def forward(
        self,
        input_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        past_key_values: KeyValueCache | None = None,
        use_cache: bool = False,
        logits_to_keep: int = 0,
    ) -> SimpleNamespace:
        """A mask of (rows, positions) is 0 for padding; one of (rows, 1, queries, keys) is 0 where a query may look."""
        config, cache = self.config, past_key_values
        hidden = self.get_input_embeddings()(input_ids) if inputs_embeds is None else inputs_embeds
        if cache is None and use_cache:
            none = hidden.new_empty(len(hidden), config.num_key_value_heads, 0, config.head_width)
            cache = KeyValueCache([LayerCache(none, none) for _ in config.layer_types])
        known = cache.get_seq_length() if cache else 0
        places = torch.arange(known + hidden.shape[1], device=hidden.device)
        seen = _seen(attention_mask, places[known:], places)
        seen = seen.repeat(1, 1, config.num_attention_heads // config.num_key_value_heads, 1)
        rotary = self._rotary(places[None, known:] if position_ids is None else position_ids, hidden.dtype)
        hidden = hidden * config.embedding_multiplier
        for index, layer in enumerate(self.layers):
            hidden = layer(hidden, rotary, seen, cache and cache.layers[index])
        hidden = self.get_submodule("model.norm")(hidden[:, -logits_to_keep:])
        return SimpleNamespace(logits=self.lm_head(hidden).div_(config.logits_scaling), past_key_values=cache)

    def _rotary(self, positions: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        width = self.config.head_width
        rates = self.config.rope_theta ** -(torch.arange(0, width, 2, device=positions.device) / width)
        angles = positions[:, None, :, None] * torch.cat([-rates, rates])
        return angles.cos().to(dtype), angles.sin().to(dtype)


def _seen(mask: Tensor | None, queries: Tensor, keys: Tensor) -> Tensor:
    """(rows or 1, 1, queries, keys). Padding sees itself, since a query has to look somewhere."""
    if mask is not None and mask.dim() == 4:
        return mask == 0
    ahead = keys - queries[None, None, :, None]
    return ahead <= 0 if mask is None else (ahead < 0) & mask.bool()[:, None, None] | (ahead == 0)


def load_granite(base: Base, placement: Placement) -> Granite | None:
    """None for any other LLM."""

    def stored() -> dict[str, Tensor]:
        from steermoe.models.pretrained import stored_llm

        return stored_llm(base)

    try:
        config = Config.model_validate(read_config(base))
    except ValidationError:
        return None
    with torch.device("meta"):
        model = Granite(config).to(placement.dtype)
    fill(model, base, placement, stored)
    return model
