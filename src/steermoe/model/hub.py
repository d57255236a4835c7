"""Fetching the frozen base models."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForSpeechSeq2Seq, GenerationConfig

from steermoe.errors import SteerMoEError, first_line, naming
from steermoe.model.config import Base
from steermoe.model.placement import Placement


def pinned(base: Base) -> Base:
    """`base` as it is now, named so that it stays the same: an absolute path, or a commit on the hub."""
    if Path(base.id).is_dir():
        return Base(id=str(Path(base.id).resolve()))
    return Base(id=base.id, revision=hub_file(base, "config.json").parent.name)


def hub_file(base: Base, name: str) -> Path:
    try:
        return Path(hf_hub_download(base.id, name, revision=base.revision))
    except (OSError, HFValidationError) as error:
        raise SteerMoEError(f"{base.id}: not a folder, and the hub gave no {name} ({first_line(error)})") from error


def pretrained(loader: Any, base: Base, **options: Any) -> Any:
    with naming(base.id):
        try:
            return loader.from_pretrained(base.id, revision=base.revision, trust_remote_code=False, **options)
        except (ValueError, SafetensorError) as error:
            raise SteerMoEError(f"{base.id}: {first_line(error)}") from error


@torch.inference_mode(False)  # gradients must be able to pass through, wherever it is first needed
def frozen(loader: Any, base: Base, placement: Placement) -> Any:
    """Load weights that never train. Only safetensors are read, so nothing is unpickled."""
    if placement.device.type == "meta":  # the shapes alone, which a dry run gets without downloading weights
        with placement.device:
            model = loader.from_config(pretrained(AutoConfig, base), dtype=placement.dtype)
        if loader is AutoModelForSpeechSeq2Seq:
            model.generation_config = pretrained(GenerationConfig, base)
    else:
        model = pretrained(loader, base, dtype=placement.dtype, use_safetensors=True)
    return model.requires_grad_(False).eval().to(placement.device)
