"""Parakeet's network, with the names that its weights have on the hub.

It gives what transformers' own gives. But it starts without that library, whose import takes longer than a short clip,
and it does no work on padding: the linear layers, which are nearly all of the arithmetic, get a batch's real frames as
one matrix. Only attention and the depthwise convolution see the clips side by side.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from steermoe.models.encoders.base import length_mask
from steermoe.runtime.int8 import Int8Linear, through_each

STRETCH = 128  # frames of features that a CPU subsamples at once, so that they stay in its cache
WIDE_FRAMES = 200  # that an int8 feed-forward module takes at once; larger tensors leave gaps in the heap


class EncoderConfig(BaseModel):
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_mel_bins: int
    conv_kernel_size: int
    subsampling_factor: int
    subsampling_conv_channels: int
    subsampling_conv_kernel_size: Literal[3] = 3
    subsampling_conv_stride: Literal[2] = 2
    hidden_act: Literal["silu"] = "silu"
    attention_bias: bool = True
    convolution_bias: bool = True
    scale_input: bool = True


class Config(BaseModel):
    """What is read of config.json. A CTC model has no durations, and its blank is its pad token."""

    encoder_config: EncoderConfig
    vocab_size: int
    pad_token_id: int
    blank_token_id: int = 0
    durations: list[int] = []
    decoder_hidden_size: int = 0
    num_decoder_layers: int = 0
    max_symbols_per_step: int = 10
    hidden_act: Literal["relu"] = "relu"


@dataclass(frozen=True)
class Packing:
    real: Tensor  # (clips, frames)
    rows: Tensor  # the places of the real frames among all

    @staticmethod
    def of(real: Tensor) -> "Packing":
        return Packing(real, real.flatten().nonzero()[:, 0])

    def bias(self, like: Tensor) -> Tensor:
        """(clips, 1, 1, frames): added to attention's scores, it hides the padding."""
        return like.new_zeros(self.real.shape).masked_fill_(~self.real, -torch.inf)[:, None, None]

    def pack(self, padded: Tensor) -> Tensor:
        """(clips, frames, width) -> (real frames, width)"""
        every = padded.flatten(0, 1)
        return every if len(every) == len(self.rows) else every.index_select(0, self.rows)

    def pad(self, packed: Tensor) -> Tensor:
        """The reverse, with zeros for padding."""
        if len(packed) < self.real.numel():
            packed = packed.new_zeros(self.real.numel(), packed.shape[1]).index_copy_(0, self.rows, packed)
        return packed.unflatten(0, self.real.shape)


def distances(frames: int, like: Tensor) -> Tensor:
    """(2 * frames - 1, width): a sinusoid embedding of each distance from a key to a query, the greatest first."""
    width, device = like.shape[-1], like.device
    rates = 10000.0 ** -(torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(frames - 1, -frames, -1, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1).to(like.dtype)


class Subsampling(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        channels, self.factor = config.subsampling_conv_channels, config.subsampling_factor
        self.layers = nn.ModuleList([nn.Conv2d(1, channels, 3, 2, 1), nn.ReLU(inplace=True)])
        for _ in range(int(math.log2(config.subsampling_factor)) - 1):
            depthwise, pointwise = (
                nn.Conv2d(channels, channels, 3, 2, 1, groups=channels),
                nn.Conv2d(channels, channels, 1),
            )
            self.layers.extend([depthwise, pointwise, nn.ReLU(inplace=True)])
        self.linear = nn.Linear(channels * (config.num_mel_bins // config.subsampling_factor), config.hidden_size)

    def forward(self, features: Tensor, lengths: list[int]) -> Tensor:
        """(clips, frames, bins) -> (clips, fewer frames, width)"""
        if features.is_cpu:
            clips = [self._in_stretches(clip[:length]) for clip, length in zip(features, lengths, strict=True)]
        else:
            clips = self._reduce(features, lengths)
        return pad_sequence([*self.linear(torch.cat(clips)).split([*map(len, clips)])], batch_first=True)

    def _in_stretches(self, clip: Tensor) -> Tensor:
        """The first convolution makes 3 MB of a second. An output frame reads no further back than one more."""
        parts = []
        for start in range(0, len(clip), STRETCH):
            stretch = clip[max(0, start - self.factor) : start + STRETCH]
            parts.append(self._reduce(stretch[None], [len(stretch)])[0][min(start, 1) :])
        return torch.cat(parts)

    def _reduce(self, features: Tensor, lengths: list[int]) -> list[Tensor]:
        image = features[:, None]
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d) and layer.stride == (2, 2):
                if len(set(lengths)) > 1:
                    image = image * length_mask(lengths, image[:, 0])[:, None, :, None]
                lengths = [(length + 1) // 2 for length in lengths]
            image = layer(image)
        return [clip[:, :length].transpose(0, 1).flatten(1) for clip, length in zip(image, lengths, strict=True)]


class FeedForward(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.linear1 = nn.Linear(config.hidden_size, config.intermediate_size, config.attention_bias)
        self.linear2 = nn.Linear(config.intermediate_size, config.hidden_size, config.attention_bias)

    def forward(self, hidden: Tensor) -> Tensor:
        parts = hidden.chunk(math.ceil(len(hidden) / WIDE_FRAMES) if isinstance(self.linear1, Int8Linear) else 1)
        return torch.cat([self.linear2(F.silu(self.linear1(rows), inplace=not rows.requires_grad)) for rows in parts])


class Attention(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width, heads = config.hidden_size, config.num_attention_heads
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (
            nn.Linear(width, width, config.attention_bias) for _ in range(4)
        )
        self.relative_k_proj = nn.Linear(width, width, bias=False)
        self.bias_u, self.bias_v = (nn.Parameter(torch.empty(heads, width // heads)) for _ in range(2))
        self._known = torch.empty(0, device="cpu")  # the keys of all distances so far

    def _distance_keys(self, frames: int, like: Tensor) -> Tensor:
        if hasattr(self.relative_k_proj, "base_layer"):  # LoRA, whose weights change
            return self.relative_k_proj(distances(frames, like))
        if len(known := self._known) < 2 * frames - 1:
            with torch.inference_mode(False):
                known = self.relative_k_proj(distances(frames, like))
                # Those of all layers would take 74 MB in float32, and int8 has left them fewer digits than half has.
                rough = isinstance(self.relative_k_proj, Int8Linear) and known.dtype == torch.float32
                known = self._known = known.half() if rough else known
        return known[len(known) // 2 - frames + 1 :][: 2 * frames - 1].to(like.dtype)

    def forward(self, hidden: Tensor, packing: Packing) -> Tensor:
        def heads(rows: Tensor) -> Tensor:
            return rows.unflatten(-1, self.bias_u.shape).transpose(-2, -3)

        projected = through_each((self.q_proj, self.k_proj, self.v_proj), hidden)
        queries, keys, values = (heads(packing.pad(rows)) for rows in projected)
        frames, scaled = queries.shape[2], (queries + self.bias_v[:, None]) * queries.shape[3] ** -0.5
        by_distance = torch.einsum("chqw,hdw->chqd", scaled, heads(self._distance_keys(frames, hidden)))
        # A query's scores for the keys are a window of those, which starts one place earlier for each later query.
        clip, head, query, _ = by_distance.stride()
        start = by_distance.storage_offset() + frames - 1
        by_key = by_distance.as_strided((*queries.shape[:3], frames), (clip, head, query - 1, 1), start)
        by_key = by_key + packing.bias(by_key)
        mixed = F.scaled_dot_product_attention(queries + self.bias_u[:, None], keys, values, by_key)
        return self.o_proj(packing.pack(mixed.transpose(1, 2).flatten(2)))


class Convolution(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width, size, bias = config.hidden_size, config.conv_kernel_size, config.convolution_bias
        self.pointwise_conv1 = nn.Linear(width, 2 * width, bias)
        self.depthwise_conv = nn.Conv2d(width, width, (1, size), padding=(0, size // 2), groups=width, bias=bias)
        self.norm = nn.BatchNorm1d(width)
        self.pointwise_conv2 = nn.Linear(width, width, bias)

    def forward(self, hidden: Tensor, packing: Packing) -> Tensor:
        # As an image one pixel high with its channels last, which is how the frames lie in memory already.
        image = packing.pad(F.glu(self.pointwise_conv1(hidden)))[:, None].permute(0, 3, 1, 2)
        return self.pointwise_conv2(F.silu(self.norm(packing.pack(self.depthwise_conv(image)[:, :, 0].mT))))


class Layer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.feed_forward1, self.self_attn = FeedForward(config), Attention(config)
        self.conv, self.feed_forward2 = Convolution(config), FeedForward(config)
        self.norm_feed_forward1, self.norm_self_att, self.norm_conv, self.norm_feed_forward2, self.norm_out = (
            nn.LayerNorm(config.hidden_size) for _ in range(5)
        )

    def forward(self, padded: Tensor, packing: Packing) -> Tensor:
        hidden = packing.pack(padded)
        hidden = hidden.add(self.feed_forward1(self.norm_feed_forward1(hidden)), alpha=0.5)
        hidden = hidden + self.self_attn(self.norm_self_att(hidden), packing)
        hidden = hidden + self.conv(self.norm_conv(hidden), packing)
        hidden = hidden.add(self.feed_forward2(self.norm_feed_forward2(hidden)), alpha=0.5)
        return packing.pad(self.norm_out(hidden))


class FastConformer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.subsampling = Subsampling(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        self.input_scale = config.hidden_size**0.5 if config.scale_input else 1.0


class Prediction(nn.Module):
    """A transducer's prediction network."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.decoder_hidden_size
        self.embedding = nn.Embedding.from_pretrained(torch.empty(config.vocab_size, width))
        self.lstm = nn.LSTM(width, width, config.num_decoder_layers, batch_first=True)
        self.decoder_projector = nn.Linear(width, width)
        self.gates = nn.ModuleList()

    def add_gates(self) -> None:
        """Each layer's as a linear layer, which can be int8. The time of `step` goes to reading the weights."""
        width = self.lstm.hidden_size
        self.gates.extend(nn.Linear(2 * width, 4 * width) for _ in range(self.lstm.num_layers))

    def step(self, layer: int, inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """One layer's next output and cell. `nn.LSTM` is far slower at one token a call."""
        if not self.gates:
            return torch.lstm_cell(inputs, (hidden, cell), *self.lstm.all_weights[layer])
        admit, forget, new, emit = self.gates[layer](torch.cat([inputs, hidden], 1)).chunk(4, 1)
        cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
        return emit.sigmoid() * cell.tanh(), cell

    def forward(self, tokens: Tensor) -> Tensor:
        return self.decoder_projector(self.lstm(self.embedding(tokens))[0])


def with_gates(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """A network's weights with those that `Prediction.add_gates` needs, as far as it has an LSTM."""
    gates = {}
    with suppress(KeyError):
        for layer in count():
            own = [
                weights[f"decoder.lstm.{name}_l{layer}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            ]
            gates[f"decoder.gates.{layer}.weight"] = torch.cat(own[:2], 1)
            gates[f"decoder.gates.{layer}.bias"] = torch.add(*own[2:])
    return weights | gates


class Network(nn.Module):
    """The encoder with its CTC layer, or with its transducer."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, width = config, config.encoder_config.hidden_size
        self.encoder = FastConformer(config.encoder_config)
        if config.durations:
            self.encoder_projector, self.decoder = nn.Linear(width, config.decoder_hidden_size), Prediction(config)
            outputs = config.vocab_size + len(config.durations)
            self.joint = nn.ModuleDict({"head": nn.Linear(config.decoder_hidden_size, outputs)})
        else:
            self.ctc_head = nn.Linear(width, config.vocab_size)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype
