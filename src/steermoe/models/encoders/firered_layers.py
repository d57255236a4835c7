"""The network of FireRedASR's encoder, which transformers lacks. Its parts have the names of the published tensors."""

from typing import Self

import torch
import torch.nn.functional as F
from pydantic import BaseModel, Field, model_validator
from torch import Tensor, nn

STRIDE = 4  # feature frames an encoder frame
REACH = 6  # feature frames past its first that an encoder frame sees
CHANNELS = 32  # of the subsampling convolutions


class Sizes(BaseModel):
    """Read from the training arguments in a checkpoint."""

    bins: int = Field(alias="idim", gt=REACH)
    layers: int = Field(alias="n_layers_enc", ge=1)
    heads: int = Field(alias="n_head", ge=1)
    width: int = Field(alias="d_model", ge=2, multiple_of=2)
    kernel: int = Field(alias="kernel_size", ge=1)

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.width % self.heads or self.kernel % 2 == 0:
            raise ValueError("n_head must divide d_model, and kernel_size must be odd")
        return self


class Network(nn.Module):
    """It only holds the parts, since steering acts between its layers."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.input_preprocessor = Subsampling(sizes)
        self.layer_stack = nn.ModuleList(Layer(sizes) for _ in range(sizes.layers))

    @property
    def device(self) -> torch.device:
        return self.input_preprocessor.out.weight.device


class Subsampling(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.conv = nn.Sequential(nn.Conv2d(1, CHANNELS, 3, 2), nn.ReLU(), nn.Conv2d(CHANNELS, CHANNELS, 3, 2))
        self.out = nn.Linear(CHANNELS * -(-(sizes.bins - REACH) // STRIDE), sizes.width)

    def forward(self, features: Tensor) -> Tensor:
        """(batch, frames, bins) -> (batch, frames / STRIDE rounded up, width)"""
        image = F.pad(features, (0, 0, 0, REACH))[:, None].to(self.out.weight.dtype)
        return self.out(self.conv(image).relu().transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.ffn1, self.ffn2 = FeedForward(sizes.width), FeedForward(sizes.width)
        self.mhsa, self.conv = Attention(sizes), Convolution(sizes)
        self.layer_norm = nn.LayerNorm(sizes.width)

    def forward(self, hidden: Tensor, distances: Tensor, real: Tensor) -> Tensor:
        """`distances` come from `embed_distances`, and `real` (batch, frames) is false for padding."""
        hidden = hidden + self.ffn1(hidden) / 2
        hidden = hidden + self.mhsa(hidden, distances, real)
        hidden = hidden + self.conv(hidden, real)
        return self.layer_norm(hidden + self.ffn2(hidden) / 2)


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # The published weights are numbered with a dropout layer in the place of the identity.
        self.net = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.SiLU(), nn.Identity(), nn.Linear(4 * width, width)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        return self.net(hidden)


class Attention(nn.Module):
    """Transformer-XL's relative attention, with a norm each for the queries, the keys and the values."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, self._heads = sizes.width, sizes.heads
        self.layer_norm_q, self.layer_norm_k, self.layer_norm_v = (nn.LayerNorm(width) for _ in range(3))
        self.w_qs, self.w_ks, self.w_vs, self.linear_pos, self.fc = (nn.Linear(width, width, False) for _ in range(5))
        self.pos_bias_u, self.pos_bias_v = (
            nn.Parameter(torch.zeros(sizes.heads, width // sizes.heads)) for _ in range(2)
        )

    def forward(self, hidden: Tensor, distances: Tensor, real: Tensor) -> Tensor:
        queries = self._split(self.w_qs(self.layer_norm_q(hidden)))
        keys = self._split(self.w_ks(self.layer_norm_k(hidden)))
        values = self._split(self.w_vs(self.layer_norm_v(hidden)))
        scaled = (queries + self.pos_bias_v[:, None]) * queries.shape[-1] ** -0.5
        bias = _by_key(scaled @ self._split(self.linear_pos(distances)).mT).where(real[:, None, None], -torch.inf)
        mixed = F.scaled_dot_product_attention(queries + self.pos_bias_u[:, None], keys, values, bias)
        return self.fc(mixed.transpose(1, 2).flatten(2))

    def _split(self, hidden: Tensor) -> Tensor:
        """(batch, positions, width) -> (batch, heads, positions, head width)"""
        return hidden.unflatten(-1, (self._heads, -1)).transpose(1, 2)


def embed_distances(hidden: Tensor) -> Tensor:
    """(1, 2 * frames, width): sinusoids of how far a key lies before its query, from `frames` down to 1 - `frames`."""
    _, frames, width = hidden.shape
    rates = 10_000 ** -(torch.arange(0, width, 2, device=hidden.device) / width)
    angles = torch.arange(frames, -frames, -1, device=hidden.device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[None].to(hidden.dtype)


def _by_key(scores: Tensor) -> Tensor:
    """(..., queries, distances) -> (..., queries, keys). Each query's keys start one column before the last one's."""
    frames = scores.shape[-2]
    return scores.flatten(-2)[..., frames:].unflatten(-1, (frames, -1))[..., :frames]


class Convolution(nn.Module):
    """It works at twice the layer's width, and its `batch_norm` is a layer norm."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, inner = sizes.width, 2 * sizes.width
        self.pre_layer_norm, self.batch_norm = nn.LayerNorm(width), nn.LayerNorm(inner)
        self.pointwise_conv1 = nn.Conv1d(width, 2 * inner, 1, bias=False)
        self.depthwise_conv = nn.Conv1d(inner, inner, sizes.kernel, padding="same", groups=inner, bias=False)
        self.pointwise_conv2 = nn.Conv1d(inner, width, 1, bias=False)

    def forward(self, hidden: Tensor, real: Tensor) -> Tensor:
        gated = F.glu(self.pointwise_conv1(self.pre_layer_norm(hidden).mT), 1)
        mixed = self.depthwise_conv(gated * real[:, None])
        return self.pointwise_conv2(F.silu(self.batch_norm(mixed.mT)).mT).mT
