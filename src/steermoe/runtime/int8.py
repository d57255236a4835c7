"""Frozen linear layers in int8, for inference on a CPU.

Each row of the weights and of the input has a scale of its own, so no clip is affected by the others in its batch.
A few channels of a transformer are far larger than the rest, and would leave those a step or two of that scale. So
both sides are first mixed by a Hadamard matrix, which spreads a channel over its neighbours and cancels in the product.
"""

import math
from functools import cache, reduce

import torch
from torch import Tensor, nn

LARGEST = 127
MIXED = 32  # channels
CACHED_ROWS = 512  # as many as stay in a CPU's cache


def hadamard(size: int) -> Tensor:
    """Of ones and minus ones; `size` is a power of two."""
    return reduce(torch.kron, [torch.tensor([[1, 1], [1, -1]])] * int(math.log2(size)), torch.tensor([[1]]))


@cache
def has_exact_products() -> bool:
    """oneDNN's overflow where it is held to instructions older than VNNI, on a CPU that has those."""
    largest = torch.full((64, 256), LARGEST, dtype=torch.int8, device="cpu")
    return bool((torch._int_mm(largest, largest.T) == 256 * LARGEST**2).all())


def _product(rows: Tensor, weights: Tensor) -> Tensor:
    return torch._int_mm(rows, weights).float() if has_exact_products() else rows.float() @ weights.float()


class Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        """`dtype` is that of its inputs."""
        super().__init__()
        self.mixer = hadamard(math.gcd(MIXED, linear.in_features)).to(dtype)
        weight, scales = torch.empty_like(linear.weight, dtype=torch.int8), torch.empty(linear.out_features, 1)
        for start in range(0, len(weight), CACHED_ROWS):
            rows = slice(start, start + CACHED_ROWS)
            weight[rows], scales[rows] = self._quantize(linear.weight[rows].to(dtype))
        # Not named `weight`, so that a model which reads that itself fails instead of getting integers.
        self.integers, self.scales = weight.T, scales.T / len(self.mixer)
        self.bias = None if linear.bias is None else linear.bias.to(torch.float32, copy=True)

    def _quantize(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """(rows, width) -> the same in int8, and the (rows, 1) scales that bring it back."""
        mixed = (rows.reshape(-1, len(self.mixer)) @ self.mixer).view(rows.shape).float()
        scales = mixed.amax(1, keepdim=True).maximum(-mixed.amin(1, keepdim=True)).clamp_(min=1e-12) / LARGEST
        return mixed.mul_(scales.reciprocal()).round_().to(torch.int8), scales

    @torch.no_grad()
    def forward(self, inputs: Tensor) -> Tensor:
        outputs = inputs.new_empty(*inputs.shape[:-1], self.integers.shape[1])
        for rows, place in zip(*(side.flatten(0, -2).split(CACHED_ROWS) for side in (inputs, outputs)), strict=True):
            quantized, scales = self._quantize(rows)
            product = _product(quantized, self.integers).mul_(scales).mul_(self.scales)
            place.copy_(product if self.bias is None else product.add_(self.bias))
        return outputs


def quantize(model: nn.Module, dtype: torch.dtype) -> None:
    """Replace the frozen linear layers, and bring the other frozen weights to `dtype`."""
    for name in [name for name, _ in model.named_modules()]:
        if type(layer := model.get_submodule(name)) is nn.Linear and not layer.weight.requires_grad:
            model.set_submodule(name, Int8Linear(layer, dtype))
    for parameter in model.parameters():
        if not parameter.requires_grad:  # a copy, since a view of the weights file would keep all of it in memory
            parameter.data = parameter.data.to(dtype, copy=True)
