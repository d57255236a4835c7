"""Products of int8 matrices on a CPU, by whichever of torch's kernels suits the CPU and the work."""

from functools import cache
from typing import Protocol

import torch
from torch import Tensor

LARGEST = 127


class Product(Protocol):
    """Weights, (outputs, inputs) in int8 with a scale for each output, that are ready to multiply rows."""

    largest: int  # of the rows' values

    def __call__(self, rows: Tensor) -> Tensor:
        """(rows, inputs) in int8, which may be overwritten -> (rows, outputs) in float32."""

    def integers(self) -> Tensor: ...


class PlainProduct:
    """With VNNI. The weights are read where they lie, so they can stay in a mapped file."""

    largest = LARGEST

    def __init__(self, integers: Tensor, scales: Tensor) -> None:
        self._integers, self._scales = integers, scales

    def __call__(self, rows: Tensor) -> Tensor:
        sums = torch._int_mm(rows, self._integers.T)
        return sums.view(torch.float32).copy_(sums).mul_(self._scales)

    def integers(self) -> Tensor:
        return self._integers


class PackedProduct:
    """Without VNNI, one side must be unsigned, and pairs of products are summed in 16 bits. So rows get seven.

    The rows are the pixels of a pointwise convolution. oneDNN packs the weights of that once, and a linear layer's in
    every call.
    """

    largest = LARGEST // 2
    _zero = largest + 1
    _pointwise = [1, 1], [0, 0], [1, 1], 1  # stride, padding, dilation and groups

    def __init__(self, integers: Tensor, scales: Tensor) -> None:
        kernel = integers.contiguous()[:, :, None, None]
        self._packed = torch.ops.onednn.qconv_prepack(kernel, torch.ones(1), 1.0, 0, *self._pointwise, None)
        # oneDNN is slow to take a zero point off the rows itself, so a bias takes its product off the result.
        self._scales, self._bias = scales, torch.zeros_like(scales)
        self._bias = -self(integers.new_zeros(1, integers.shape[1]))[0]

    def __call__(self, rows: Tensor) -> Tensor:
        if not len(rows):
            return self._scales.new_empty(0, len(self._scales))
        image = rows.add_(self._zero).view(torch.uint8)[None, None].permute(0, 3, 1, 2), 1.0, 0
        weights = self._packed, self._scales, torch.zeros(1, dtype=torch.long), self._bias
        result: tuple[object, ...] = 1.0, 0, torch.float32, "none", [], ""
        return torch.ops.onednn.qconv_pointwise(*image, *weights, *self._pointwise, *result)[0, :, 0].T

    def integers(self) -> Tensor:
        return self._packed.to_dense()[:, :, 0, 0]


def cpu_has(extension: str) -> bool:
    """One of AVX-512's, unless `ATEN_CPU_CAPABILITY` holds torch to older instructions."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and bool(torch.cpu.get_capabilities().get(extension))


@cache
def product_kind() -> type[PlainProduct | PackedProduct]:
    """The plain one overflows where oneDNN is held to instructions older than VNNI, on a CPU that has those."""
    largest = torch.full((64, 256), LARGEST, dtype=torch.int8, device="cpu")
    exact = cpu_has("avx512_vnni") and (torch._int_mm(largest, largest.T) == 256 * LARGEST**2).all()
    return PlainProduct if exact else PackedProduct
