"""Frozen linear layers in int8, on a CPU.

Each row of the weights and of the input has a scale of its own, so no clip is affected by the others in its batch.
A few channels of a transformer are far larger than the rest, and would leave those a step or two of that scale. So
both sides are first mixed by a Hadamard matrix, which spreads a channel over its neighbours and cancels in the product.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property, reduce
from typing import Any

import torch
from torch import Tensor, nn

from steermoe.runtime.products import LARGEST, Product, product_kind

MIXED = 32  # channels
ROWS_AT_ONCE = 512


@cache
@torch.inference_mode(False)
def _hadamard(size: int, dtype: torch.dtype) -> Tensor:
    """Of ones and minus ones; `size` is a power of two."""
    one, two = (torch.tensor(rows, dtype=dtype, device="cpu") for rows in ([[1]], [[1, 1], [1, -1]]))
    return reduce(torch.kron, [two] * int(math.log2(size)), one)


def _mixed(rows: Tensor) -> Tensor:
    size = math.gcd(MIXED, rows.shape[1])
    return (rows.reshape(-1, size) @ _hadamard(size, rows.dtype)).view(rows.shape)


def _rounded(rows: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """(rows, width) in float32, which is overwritten -> the same in int8, and the (rows, 1) scales that restore it."""
    scales = rows.amax(1, keepdim=True).maximum(-rows.amin(1, keepdim=True)).clamp_(min=1e-30) / largest
    return rows.mul_(scales.reciprocal()).round_().to(torch.int8), scales


def _by_rows(work: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    parts = [work(rows).to(inputs.dtype) for rows in inputs.reshape(-1, inputs.shape[-1]).split(ROWS_AT_ONCE)]
    return (parts[0] if len(parts) == 1 else torch.cat(parts)).view(*inputs.shape[:-1], parts[0].shape[1])


def quantize(weight: Tensor) -> tuple[Tensor, Tensor]:
    """A linear layer's weights -> the integers and scales of an `Int8Linear`."""
    integers, scales = zip(
        *(_rounded(_mixed(rows.float()), LARGEST) for rows in weight.split(ROWS_AT_ONCE)), strict=True
    )
    return torch.cat(integers), torch.cat(scales)[:, 0] / math.gcd(MIXED, weight.shape[1])


class Int8Linear(nn.Module):
    """It has no `weight`, so that a model which reads that itself fails instead of getting integers."""

    def __init__(self, integers: Tensor, scales: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.product: Product = product_kind()(integers, scales)
        self.scales, self.bias = scales, None if bias is None else bias.float()

    def forward(self, inputs: Tensor) -> Tensor:
        return _Differentiable.apply(inputs, self) if inputs.requires_grad else _by_rows(self.multiply, inputs)

    def multiply(self, rows: Tensor) -> Tensor:
        return self.multiply_rounded(*self.rounded(rows))

    def rounded(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return _rounded(_mixed(rows).float(), self.product.largest)

    def multiply_rounded(self, integers: Tensor, scales: Tensor) -> Tensor:
        product = self.product(integers).mul_(scales)
        return product if self.bias is None else product.add_(self.bias)

    @cached_property
    def _transposed(self) -> Product:
        integers = self.product.integers().T
        return product_kind()(integers, torch.ones(len(integers)))

    def multiply_back(self, gradient: Tensor) -> Tensor:
        """The gradient at the inputs, from that at the outputs, which is rounded as inputs are."""
        integers, scales = _rounded(gradient * self.scales, self.product.largest)
        return _mixed(self._transposed(integers).mul_(scales))


def through_each(layers: Sequence[nn.Module], inputs: Tensor) -> list[Tensor]:
    """The output of each linear layer. Those in int8 share the rounding of their input."""
    int8 = [layer for layer in layers if isinstance(layer, Int8Linear)]
    if len(int8) < len(layers) or inputs.requires_grad:
        return [layer(inputs) for layer in layers]
    integers, scales = int8[0].rounded(inputs.flatten(0, -2))
    outputs = (layer.multiply_rounded(integers.clone(), scales) for layer in int8)
    return [rows.to(inputs.dtype).unflatten(0, inputs.shape[:-1]) for rows in outputs]


class _Differentiable(torch.autograd.Function):
    """Rounding passes the gradient on as if it were exact."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: Int8Linear) -> Tensor:
        context.layer = layer
        return _by_rows(layer.multiply, inputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _by_rows(context.layer.multiply_back, *gradients), None
