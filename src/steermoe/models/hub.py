"""Fetching the frozen base models."""

import hashlib
import re
import threading
import zipfile
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from pydantic import TypeAdapter

from steermoe.errors import SteerMoEError, first_line, naming
from steermoe.models.config import Base

SAMPLES, SAMPLE_BYTES = 64, 4096  # of each weights file in a folder: reading 15 GB whole would slow every start
FIRERED, CHECKPOINT, CMVN = "fireredasr", "model.pth.tar", "cmvn.ark"  # a model type, and the files of its folder
LOADING = threading.RLock()  # loading a model changes settings of the whole process while it lasts


def is_firered(folder: Path) -> bool:
    """One of its files is enough, so that an error can name the other."""
    return not (folder / "config.json").exists() and any((folder / name).exists() for name in (CHECKPOINT, CMVN))


def model_type(base: Base) -> str:
    return FIRERED if is_firered(Path(base.id)) else read_config(base).get("model_type", "nameless")


def read_config(base: Base) -> dict[str, Any]:
    with naming(path := base_file(base, "config.json")):
        return TypeAdapter(dict[str, Any]).validate_json(path.read_bytes())


def base_file(base: Base, name: str) -> Path:
    return Path(base.id, name) if Path(base.id).is_dir() else hub_file(base, name)


def pinned(base: Base) -> Base:
    """`base` named so that it stays the same: by its commit on the hub, or by its absolute path and a digest."""
    if Path(base.id).is_dir():
        return Base(id=str(Path(base.id).resolve()), revision=base.revision or _digest(Path(base.id)))
    return Base(id=base.id, revision=hub_file(base, "config.json").parent.name)


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in [folder / CHECKPOINT, folder / CMVN] if is_firered(folder) else sorted(folder.glob("*.safetensors")):
        with naming(path), path.open("rb") as file:
            for sample in range(SAMPLES):
                file.seek(path.stat().st_size * sample // SAMPLES)
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()[:16]


def check_unchanged(base: Base) -> None:
    if base.revision and Path(base.id).is_dir() and base.revision != _digest(Path(base.id)):
        raise SteerMoEError(
            f"{base.id}: holds other weights than the aligner was trained for; "
            "if they were only saved again, set their `revision` to null in steermoe.json"
        )


def hub_file(base: Base, name: str) -> Path:
    try:
        return cached(base, name) or Path(hf_hub_download(base.id, name, revision=base.revision))
    except (OSError, HFValidationError) as error:
        raise SteerMoEError(f"{base.id}: not a folder, and the hub gave no {name} ({first_line(error)})") from error


def cached(base: Base, name: str) -> Path | None:
    with suppress(HFValidationError):  # it is the path of a folder
        found = try_to_load_from_cache(base.id, name, revision=base.revision)
        if isinstance(found, str) and not Path(base.id).is_dir():
            return Path(found)
    return None


def read_checkpoint(path: Path) -> Any:
    """A file of `torch.save`, with its tensors mapped and not yet read where its format allows that.

    torch's restricted reader builds tensors and plain data, and here also a `Namespace`, which only holds attributes.
    It stops at any other name in the file, before importing or calling it.
    """
    allowed = torch.serialization.safe_globals  # on leaving, it would also withdraw what the caller had allowed
    with naming(path), LOADING, allowed([] if Namespace in torch.serialization.get_safe_globals() else [Namespace]):
        try:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        except (FileNotFoundError, PermissionError):
            raise
        except Exception as error:  # a damaged pickle fails in many ways
            if name := re.search(r"GLOBAL (\S+)", str(error)):
                raise SteerMoEError(
                    f"{path}: refused, as loading it would run {name[1]}; use the file that its authors published"
                ) from None  # torch's own message suggests loading it unchecked
            raise SteerMoEError(f"{path}: damaged, or not a PyTorch checkpoint; download it again") from error
