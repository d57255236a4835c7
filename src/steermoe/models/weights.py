"""A base model's weights. In int8 they are converted once, and from then on mapped from the user's cache."""

import hashlib
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

import torch
from filelock import FileLock
from huggingface_hub import constants
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from steermoe.errors import SteerMoEError, first_line, naming
from steermoe.files import replacing
from steermoe.models.config import Base
from steermoe.models.hub import check_unchanged, pinned
from steermoe.runtime.embedding import StoredEmbedding
from steermoe.runtime.int8 import Int8Linear, quantize
from steermoe.runtime.placement import Placement
from steermoe.runtime.products import PlainProduct, product_kind

LAYOUT = 2  # of the converted files; another one makes new files

Tensors = dict[str, Tensor]
Read = Callable[[str], Tensor]

log = logging.getLogger(__name__)


def check_finite(tensors: Mapping[str, torch.Tensor], source: object) -> None:
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and tensor.numel() and not all(map(torch.isfinite, tensor.aminmax())):
            raise SteerMoEError(f"{source}: damaged, as {name} holds NaN or infinity")


def check_complete(missing: Collection[str], base: Base) -> None:
    if missing:
        raise SteerMoEError(f"{base.id}: its weights lack {min(missing)}" + " and more" * (len(missing) > 1))


@torch.inference_mode(False)
def fill(
    model: nn.Module,
    base: Base,
    placement: Placement,
    stored: Callable[[], Tensors],
    within: tuple[str, ...] = ("",),
    pruned: Callable[[Tensors], Tensors] = dict,
) -> None:
    """Give a model on the meta device its `stored` weights, frozen.

    If the placement says so, the linear layers whose names begin as one of `within` become int8, once `pruned`.
    """
    check_unchanged(base)
    model.requires_grad_(False).eval()
    if placement.device.type == "meta":
        model.to(placement.device)
        return
    wanted = model.state_dict()
    parts = [(name, type(part)) for name, part in model.named_modules() if placement.int8 and name.startswith(within)]
    linear, tables = ([name for name, kind in parts if kind is own] for own in (nn.Linear, nn.Embedding))

    def convert() -> Tensors:
        tensors, converted = _checked(stored, wanted, base), {}
        tensors = pruned(tensors) if linear else tensors
        for name in linear:
            converted[f"{name}.integers"], converted[f"{name}.scales"] = quantize(tensors.pop(f"{name}.weight"))
        return converted | {name: own.to(wanted[name].dtype, copy=bool(linear)) for name, own in tensors.items()}

    shapes = [(name, tuple(tensor.shape), tensor.dtype) for name, tensor in wanted.items()]
    if linear:
        read, path = _cached(base, repr((LAYOUT, pinned(base), linear, shapes)), convert)
    else:
        read, path = convert().pop, None
    for name in linear:
        bias = read(f"{name}.bias") if f"{name}.bias" in wanted else None
        model.set_submodule(name, Int8Linear(read(f"{name}.integers"), read(f"{name}.scales"), bias))
    model.load_state_dict({name: read(name) for name in model.state_dict()}, assign=True)
    if path:
        for name in tables:
            model.set_submodule(name, StoredEmbedding(model.get_parameter(f"{name}.weight"), path, f"{name}.weight"))
    model.to(placement.device)


def _checked(stored: Callable[[], Tensors], wanted: Tensors, base: Base) -> Tensors:
    """In the wanted shapes, which may lack or add dimensions of size one."""
    try:
        with naming(base.id):
            tensors = stored()
    except SafetensorError as error:
        raise SteerMoEError(f"{base.id}: damaged ({error})") from error
    check_complete(wanted.keys() - tensors.keys(), base)
    check_finite(tensors, base.id)
    for name, own in wanted.items():
        if tensors[name].squeeze().shape != own.squeeze().shape:
            raise SteerMoEError(f"{base.id}: {name} has another shape than its config.json says")
    return {name: tensors[name].reshape(own.shape) for name, own in wanted.items()}


def _cached(base: Base, identity: str, convert: Callable[[], Tensors]) -> tuple[Read, Path | None]:
    """With the file that is read. Where the cache cannot be written, each process converts the weights for itself."""
    key = hashlib.sha256(identity.encode()).hexdigest()[:16]
    path, tensors = Path(constants.HF_ASSETS_CACHE, "steermoe", f"{Path(base.id).name}-{key}.safetensors"), None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError, SafetensorError):
            return _opened(path), path
        with FileLock(path.with_suffix(".lock")):
            with suppress(FileNotFoundError, SafetensorError):  # another process may have written it meanwhile
                return _opened(path), path
            log.info("%s: converting its weights to int8", base.id)
            tensors = convert()
            with replacing(path) as partial:
                save_file(tensors, partial)
        return _opened(path), path
    except (OSError, SafetensorError) as error:
        log.warning("%s: its int8 weights cannot be kept (%s); set HF_ASSETS_CACHE", base.id, first_line(error))
        return (tensors or convert()).pop, None


def _opened(path: Path) -> Read:
    """Integers that are going to be repacked are read instead of mapped, or both copies would stay in memory."""
    mapped = safe_open(path, "pt")
    integers = mapped if product_kind() is PlainProduct else safe_open(path, "pt", backend="pread")
    return lambda name: (integers if name.endswith(".integers") else mapped).get_tensor(name)
