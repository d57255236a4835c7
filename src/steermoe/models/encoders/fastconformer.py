"""A layer of Parakeet's encoder, with transformers' weights and results but without its work on padding.

The linear layers, which are nearly all of the arithmetic, get a batch's real frames as one matrix. Only attention and
the depthwise convolution see the clips side by side.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from steermoe.models.encoders.base import length_mask


@dataclass(frozen=True)
class Packing:
    real: Tensor  # (clips, frames)
    rows: Tensor  # the places of the real frames among all

    @staticmethod
    def of(real: Tensor) -> "Packing":
        return Packing(real, real.flatten().nonzero()[:, 0])

    def pack(self, padded: Tensor) -> Tensor:
        """(clips, frames, width) -> (real frames, width)"""
        return padded.flatten(0, 1).index_select(0, self.rows)

    def pad(self, packed: Tensor) -> Tensor:
        """The reverse, with zeros for padding."""
        padded = packed.new_zeros(self.real.numel(), packed.shape[1])
        return padded.index_copy_(0, self.rows, packed).unflatten(0, self.real.shape)


def subsample(module: Any, features: Tensor, lengths: list[int]) -> Tensor:
    """(clips, frames, bins) -> (clips, fewer frames, width). A CPU takes a clip at a time, which stays in its cache."""
    if not features.is_cpu:
        return module(features, length_mask(lengths, features).long())
    clips = []
    for clip, length in zip(features, lengths, strict=True):
        image = clip[None, None, :length]
        for layer in module.layers:
            image = image.relu_() if isinstance(layer, nn.ReLU) else layer(image)
        clips.append(image[0].transpose(0, 1).flatten(1))
    return pad_sequence([*module.linear(torch.cat(clips)).split([*map(len, clips)])], batch_first=True)


def take_over(model: Any) -> None:
    """Make transformers' layers run as `run_layer`, with their pointwise convolutions as linear layers."""
    for layer in model.encoder.layers:
        layer.forward = partial(run_layer, layer)
        for name in ("pointwise_conv1", "pointwise_conv2"):
            stock = getattr(layer.conv, name)
            linear = nn.Linear(stock.in_channels, stock.out_channels, device="meta")
            linear.weight, linear.bias = nn.Parameter(stock.weight[..., 0], requires_grad=False), stock.bias
            setattr(layer.conv, name, linear)


def run_layer(layer: Any, padded: Tensor, packing: Packing, positions: Tensor) -> Tensor:
    """`positions`, (2 * frames - 1, width), embeds each distance from a key to a query, the greatest first."""
    hidden = packing.pack(padded)
    hidden = hidden.add(layer.feed_forward1(layer.norm_feed_forward1(hidden)), alpha=0.5)
    hidden = hidden + _attend(layer.self_attn, layer.norm_self_att(hidden), packing, positions)
    hidden = hidden + _convolve(layer.conv, layer.norm_conv(hidden), packing)
    hidden = hidden.add(layer.feed_forward2(layer.norm_feed_forward2(hidden)), alpha=0.5)
    return packing.pad(layer.norm_out(hidden))


def _attend(attention: Any, hidden: Tensor, packing: Packing, positions: Tensor) -> Tensor:
    def heads(rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (-1, attention.head_dim)).transpose(-2, -3)

    queries, keys, values = (
        heads(packing.pad(linear(hidden))) for linear in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    frames, distances = queries.shape[2], heads(attention.relative_k_proj(positions))
    by_distance = torch.einsum("chqw,hdw->chqd", (queries + attention.bias_v[:, None]) * attention.scaling, distances)
    # A query's scores for the keys are a window of those, which starts one place earlier for each later query.
    skewed = F.pad(by_distance.flatten(2)[..., frames - 1 :], (0, 1))[..., : frames * max(2 * frames - 2, 1)]
    by_key = skewed.unflatten(2, (frames, -1))[..., :frames].masked_fill(~packing.real[:, None, None], -torch.inf)
    mixed = F.scaled_dot_product_attention(queries + attention.bias_u[:, None], keys, values, by_key)
    return attention.o_proj(packing.pack(mixed.transpose(1, 2).flatten(2)))


def _convolve(module: Any, hidden: Tensor, packing: Packing) -> Tensor:
    gated, depthwise = packing.pad(F.glu(module.pointwise_conv1(hidden))), module.depthwise_conv
    # As an image one pixel high with its channels last, which is how the frames lie in memory already.
    image, kernel = gated[:, None].permute(0, 3, 1, 2), depthwise.weight[:, :, None]
    mixed = F.conv2d(image, kernel, depthwise.bias, padding=(0, module.padding), groups=depthwise.groups)
    return module.pointwise_conv2(module.activation(module.norm(packing.pack(mixed[:, :, 0].mT))))
