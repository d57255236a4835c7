"""Products of int8 matrices on a CPU, by whichever of torch's kernels suits the CPU and the work."""

import warnings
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
    """Without VNNI, one side must be unsigned, and pairs of products are summed in 16 bits. So rows get seven."""

    largest = LARGEST // 2
    _zero = largest + 1

    def __init__(self, integers: Tensor, scales: Tensor) -> None:
        self._packed = torch.ops.onednn.qlinear_prepack(integers.contiguous(), None)
        self._scales = scales

    def __call__(self, rows: Tensor) -> Tensor:
        unsigned = rows.add_(self._zero).view(torch.uint8), 1.0, self._zero
        weights = self._packed, self._scales, torch.zeros(1, dtype=torch.long), None
        return torch.ops.onednn.qlinear_pointwise(*unsigned, *weights, 1.0, 0, torch.float32, "none", [], "")

    def integers(self) -> Tensor:
        return self._packed.to_dense().T


class FewRowsProduct:
    """The sums of `PackedProduct`, by FBGEMM. oneDNN rearranges the weights in every call, and this once, slowly."""

    largest = PackedProduct.largest

    def __init__(self, integers: Tensor, scales: Tensor) -> None:
        centres = torch.zeros(len(scales), dtype=torch.long)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # see `exists`
            weights = torch._make_per_channel_quantized_tensor(integers.contiguous(), scales.double(), centres, 0)
        self._packed = torch.ops.quantized.linear_prepack(weights, None)

    @staticmethod
    def exists() -> bool:
        """torch has deprecated its quantised tensors, and is going to remove them."""
        known = hasattr(torch, "_make_per_channel_quantized_tensor") and hasattr(torch.ops.quantized, "linear_prepack")
        return known and torch.backends.quantized.engine in ("x86", "fbgemm")

    def __call__(self, rows: Tensor) -> Tensor:
        multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
        return multiply(rows.float(), 1.0, self.largest + 1, self._packed)

    def integers(self) -> Tensor:
        return torch.ops.quantized.linear_unpack(self._packed)[0].int_repr()


def cpu_has(extension: str) -> bool:
    """One of AVX-512's, unless `ATEN_CPU_CAPABILITY` holds torch to older instructions."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and bool(torch.cpu.get_capabilities().get(extension))


@cache
def product_kind() -> type[PlainProduct | PackedProduct]:
    """The plain one overflows where oneDNN is held to instructions older than VNNI, on a CPU that has those."""
    largest = torch.full((64, 256), LARGEST, dtype=torch.int8, device="cpu")
    exact = cpu_has("avx512_vnni") and (torch._int_mm(largest, largest.T) == 256 * LARGEST**2).all()
    return PlainProduct if exact else PackedProduct
