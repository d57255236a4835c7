"""Frozen linear layers in int8, on a CPU.

Each row of the weights and of the input has a scale of its own, so no clip is affected by the others in its batch.
A few channels of a transformer are far larger than the rest, and would leave those a step or two of that scale. So
both sides are first mixed by a Hadamard matrix, which spreads a channel over its neighbours and cancels in the product.
"""

import math
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor, nn

LARGEST = 127
MIXED = 32  # channels
CACHED_ROWS = 256  # as many as stay in a CPU's cache


def hadamard(size: int) -> Tensor:
    """Of ones and minus ones; `size` is a power of two."""
    return reduce(torch.kron, [torch.tensor([[1, 1], [1, -1]])] * int(math.log2(size)), torch.tensor([[1]]))


@cache
def has_exact_products() -> bool:
    """oneDNN's overflow where it is held to instructions older than VNNI, on a CPU that has those."""
    largest = torch.full((64, 256), LARGEST, dtype=torch.int8, device="cpu")
    return bool((torch._int_mm(largest, largest.T) == 256 * LARGEST**2).all())


def _product(rows: Tensor, weights: Tensor) -> Tensor:
    if not has_exact_products():
        return rows.float() @ weights.float()
    sums = torch._int_mm(rows, weights)
    return sums.view(torch.float32).copy_(sums)


def _rounded(rows: Tensor) -> tuple[Tensor, Tensor]:
    """(rows, width) in float32, which is overwritten -> the same in int8, and the (rows, 1) scales that bring it back."""
    scales = rows.amax(1, keepdim=True).maximum(-rows.amin(1, keepdim=True)).clamp_(min=1e-30) / LARGEST
    return rows.mul_(scales.reciprocal()).round_().to(torch.int8), scales


class Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        """`dtype` is that of its inputs."""
        super().__init__()
        self.mixer = hadamard(math.gcd(MIXED, linear.in_features)).to(dtype)
        weight, scales = torch.empty_like(linear.weight, dtype=torch.int8), torch.empty(linear.out_features, 1)
        for start in range(0, len(weight), CACHED_ROWS):
            rows = slice(start, start + CACHED_ROWS)
            weight[rows], scales[rows] = _rounded(self._mixed(linear.weight[rows]).float())
        # Not named `weight`, so that a model which reads that itself fails instead of getting integers.
        self.integers, self.scales = weight.T, scales.T / len(self.mixer)
        self.bias = None if linear.bias is None else linear.bias.to(torch.float32, copy=True)

    def _mixed(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, len(self.mixer)).to(self.mixer.dtype) @ self.mixer).view(rows.shape)

    def forward(self, inputs: Tensor) -> Tensor:
        return _Differentiable.apply(inputs, self) if inputs.requires_grad else self.multiply(inputs)

    def multiply(self, inputs: Tensor) -> Tensor:
        parts = []
        for rows in inputs.reshape(-1, inputs.shape[-1]).split(CACHED_ROWS):
            quantized, scales = _rounded(self._mixed(rows).float())
            product = _product(quantized, self.integers).mul_(scales).mul_(self.scales)
            parts.append((product if self.bias is None else product.add_(self.bias)).to(inputs.dtype))
        return _joined(parts, inputs)

    def multiply_back(self, gradient: Tensor) -> Tensor:
        """The gradient at the inputs, from that at the outputs, which is rounded as inputs are."""
        parts = []
        for rows in gradient.reshape(-1, gradient.shape[-1]).split(CACHED_ROWS):
            quantized, scales = _rounded(rows * self.scales)
            parts.append(self._mixed(_product(quantized, self.integers.T).mul_(scales)).to(gradient.dtype))
        return _joined(parts, gradient)


def _joined(parts: list[Tensor], like: Tensor) -> Tensor:
    rows = parts[0] if len(parts) == 1 else torch.cat(parts)
    return rows.view(*like.shape[:-1], rows.shape[1])


class _Differentiable(torch.autograd.Function):
    """Rounding passes the gradient on as if it were exact."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: Int8Linear) -> Tensor:
        context.layer = layer
        return layer.multiply(inputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.layer.multiply_back(*gradients), None


def quantize(model: nn.Module, dtype: torch.dtype) -> None:
    """Replace the frozen linear layers, and bring the other frozen weights to `dtype`."""
    for name in [name for name, _ in model.named_modules()]:
        if type(layer := model.get_submodule(name)) is nn.Linear and not layer.weight.requires_grad:
            model.set_submodule(name, Int8Linear(layer, dtype))
    for parameter in model.parameters():
        if not parameter.requires_grad:  # a copy, since a view of the weights file would keep all of it in memory
            parameter.data = parameter.data.to(dtype, copy=True)
