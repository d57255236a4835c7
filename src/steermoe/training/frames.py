"""The frames that the projection gets for a training example. Those of a frozen encoder can be kept on disk."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import safetensors.torch
import torch

from steermoe.files import write_atomically
from steermoe.models.encoders.base import Encoded
from steermoe.models.model import SteerMoE
from steermoe.models.projector import Heard
from steermoe.store import read_tensors
from steermoe.training.examples import Example


def encode(model: SteerMoE, batch: Sequence[Example]) -> Encoded:
    return model.encoder.encode([example.samples for example in batch], [example.language for example in batch])


def hear(model: SteerMoE, batch: Sequence[Example], encoded: Encoded) -> list[Heard]:
    """Aligned tokens follow the decoder's own draft, so the LLM meets the mistakes that it will meet in use."""
    if not model.config.architecture.is_cascade:
        return model.projector.hear(encoded)
    languages = [example.language for example in batch]
    with torch.no_grad():
        drafts = [best.text for best, *_ in model.decoder.search(encoded, languages, 1)]
    return model.projector.hear(encoded, drafts, languages)


class KeptFrames:
    """A file for each example, named after all that its frames depend on. Ranks and runs may share the folder."""

    def __init__(self, model: SteerMoE, folder: Path) -> None:
        self.model, self.folder = model, folder

    @cached_property
    def _encoder(self) -> bytes:
        aligner = self.model.aligner.state_dict()
        weights = {name: tensor for name, tensor in aligner.items() if name.startswith(("steering", "lora"))}
        shape = self.model.config.architecture.model_dump_json(exclude={"rank", "cue", "instruction"})
        return hashlib.sha256(shape.encode() + safetensors.torch.save(weights)).digest()

    def _path(self, example: Example) -> Path:
        name = hashlib.sha256(self._encoder + repr(example.language).encode() + example.samples.tobytes()).hexdigest()
        return self.folder / name[:2] / f"{name}.safetensors"

    @torch.no_grad()
    def __call__(self, batch: Sequence[Example]) -> list[Heard]:
        paths = [*map(self._path, batch)]
        if new := {path: example for path, example in zip(paths, batch, strict=True) if not path.exists()}:
            examples = list(new.values())
            for path, heard in zip(new, hear(self.model, examples, encode(self.model, examples)), strict=True):
                tensors = {"frames": heard.frames.half(), "tokens": torch.tensor(heard.tokens, dtype=torch.int32)}
                write_atomically(path, safetensors.torch.save(tensors))
        device = self.model.placement.device
        return [Heard(own["frames"].to(device).float(), own["tokens"].tolist()) for own in map(read_tensors, paths)]
