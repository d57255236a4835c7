"""Choosing the device and the precision of the frozen weights."""

import os
from dataclasses import dataclass, field, replace
from typing import Self, get_args

import torch

from steermoe.errors import SteerMoEError, first_line
from steermoe.options import Precision
from steermoe.runtime.products import cpu_has
from steermoe.runtime.ranks import Ranks, join_ranks


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype
    ranks: Ranks = field(default_factory=Ranks)
    int8: bool = False  # for the linear layers of the encoder, and of the LLM when it transcribes; all else is `dtype`
    training: bool = False

    @classmethod
    def without_weights(cls, dtype: torch.dtype = torch.float32) -> Self:
        """For a model's shapes and vocabulary alone, which need no download of weights."""
        return cls(torch.device("meta"), dtype)

    @property
    def exact(self) -> Self:
        """The same without int8."""
        return replace(self, int8=False)

    @property
    def batch_scale(self) -> float:
        """How many times the CPU's batch this device holds: one for each 12 GB of a GPU."""
        if self.device.type != "cuda":
            return 1.0
        return max(1.0, torch.cuda.get_device_properties(self.device).total_memory / 12e9)


def _has_bfloat16(device: torch.device) -> bool:
    """Where it is quicker than float32: Intel's CPUs need AMX for that."""
    if device.type == "cpu":
        return cpu_has("amx_bf16") or (cpu_has("avx512_bf16") and cpu_has("sse4a"))  # only AMD's have the last
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def _has_int8(device: torch.device) -> bool:
    """The CPUs on which it is known to be quicker than float32."""
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def choose_placement(
    device: str = "auto", dtype: Precision = "auto", distributed: bool = False, training: bool = False
) -> Placement:
    """An accelerator if there is one; int8 and bfloat16 where the device has them, else float32.

    `distributed` joins the other processes of a launch, if there is one.
    """
    if dtype not in get_args(Precision):
        raise SteerMoEError(f"dtype {dtype!r}: choose from {', '.join(get_args(Precision))}")
    if training and dtype == "float16":
        raise SteerMoEError(f"gradients vanish in {dtype}: train with --dtype bfloat16 or float32")
    if device == "auto":
        device = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    try:
        ranks = join_ranks(device) if distributed else Ranks()
        chosen = torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SteerMoEError(f"device {device!r} cannot be used: {first_line(error)}") from error
    if chosen.type == "cpu":
        # oneDNN and torch each keep 1,024 compiled kernels. At true length few shapes recur, and that is a gigabyte.
        for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(cache, "96")
    if chosen.type == "cuda":
        # cuDNN's attention plans anew for each shape, and at true length no two batches have the same.
        torch.backends.cuda.enable_cudnn_sdp(False)
    if dtype == "int8" and chosen.type != "cpu":
        raise SteerMoEError(f"int8 is for CPUs: on {chosen}, use --dtype auto")
    int8 = dtype == "int8" or (dtype == "auto" and _has_int8(chosen))
    if dtype in ("auto", "int8"):
        dtype = "bfloat16" if _has_bfloat16(chosen) else "float32"
    return Placement(chosen, getattr(torch, dtype), ranks, int8, training)
