"""Base models in int8. Each is converted once, and from then on mapped from a file in the user's cache."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from filelock import FileLock
from huggingface_hub import constants
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import AutoConfig, GenerationConfig

from steermoe.errors import SteerMoEError, first_line
from steermoe.files import replacing
from steermoe.models.config import Base
from steermoe.models.hub import LOADING, check_unchanged, frozen, pinned, pretrained
from steermoe.runtime.int8 import Int8Linear, quantize
from steermoe.runtime.placement import Placement
from steermoe.runtime.products import PlainProduct, product_kind

LAYOUT = 1  # of the files; another one makes new files

Prepare = Callable[[Any], None]
Read = Callable[[str], Tensor]

log = logging.getLogger(__name__)


@torch.inference_mode(False)
def load_frozen(
    loader: Any, base: Base, placement: Placement, prepare: Prepare = lambda _: None, within: tuple[str, ...] = ("",)
) -> Any:
    """As `frozen`; and where the placement says so, with the linear layers in int8 whose names begin as `within`.

    `prepare` changes the model's modules first.
    """
    if not placement.int8:
        model = frozen(loader, base, placement)
        prepare(model)
        return model
    check_unchanged(base)
    with LOADING, init_empty_weights():
        model = loader.from_config(pretrained(AutoConfig, base), dtype=placement.dtype)
    with suppress(SteerMoEError):  # not every model has one
        model.generation_config = pretrained(GenerationConfig, base)
    prepare(model.requires_grad_(False))
    linear = [name for name, part in model.named_modules() if type(part) is nn.Linear and name.startswith(within)]

    def convert() -> dict[str, Tensor]:
        log.info("%s: converting its weights to int8", base.id)
        prepare(stored := frozen(loader, base, placement, as_stored=True))
        tensors, wanted = stored.state_dict(), model.state_dict()
        converted = {}
        for name in linear:
            converted[f"{name}.integers"], converted[f"{name}.scales"] = quantize(tensors.pop(f"{name}.weight"))
        return converted | {name: own.to(wanted[name].dtype, copy=True).contiguous() for name, own in tensors.items()}

    key = LAYOUT, transformers.__version__, pinned(base), type(model).__name__, placement.dtype, within
    _fill(model, linear, _cached(base, hashlib.sha256(repr(key).encode()).hexdigest()[:16], convert))
    return model.requires_grad_(False).eval()


def _fill(model: nn.Module, linear: list[str], read: Read) -> None:
    for name in linear:
        bias = None if model.get_submodule(name).bias is None else read(f"{name}.bias")
        model.set_submodule(name, Int8Linear(read(f"{name}.integers"), read(f"{name}.scales"), bias))
    model.load_state_dict({name: read(name) for name in model.state_dict()}, assign=True)


def _cached(base: Base, key: str, convert: Callable[[], dict[str, Tensor]]) -> Read:
    """Where the cache cannot be written, each process converts the weights for itself."""
    path, tensors = Path(constants.HF_ASSETS_CACHE, "steermoe", f"{Path(base.id).name}-{key}.safetensors"), None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError, SafetensorError):
            return _opened(path)
        with FileLock(path.with_suffix(".lock")):
            with suppress(FileNotFoundError, SafetensorError):  # another process may have written it meanwhile
                return _opened(path)
            tensors = convert()
            with replacing(path) as partial:
                save_file(tensors, partial)
        return _opened(path)
    except (OSError, SafetensorError) as error:
        log.warning("%s: its int8 weights cannot be kept (%s); set HF_ASSETS_CACHE", base.id, first_line(error))
        return (tensors or convert()).pop


def _opened(path: Path) -> Read:
    """Integers that are going to be repacked are read instead of mapped, or both copies would stay in memory."""
    mapped = safe_open(path, "pt")
    integers = mapped if product_kind() is PlainProduct else safe_open(path, "pt", backend="pread")
    return lambda name: (integers if name.endswith(".integers") else mapped).get_tensor(name)
