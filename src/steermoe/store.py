"""Model folders: a JSON config, the trained tensors alone, and a card."""

import json
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import safetensors.torch
from pydantic import BaseModel
from safetensors import SafetensorError
from torch import Tensor, nn

from steermoe.errors import SteerMoEError, naming
from steermoe.files import write_atomically
from steermoe.manifest import StrPath
from steermoe.migrations import LAST_WITH_PROBE, current_config, identifier_from_probe, split_probe
from steermoe.models.config import FORMAT, Architecture, Base, ModelConfig
from steermoe.models.hub import cached, hub_file, is_firered
from steermoe.models.model import SteerMoE
from steermoe.models.weights import check_finite
from steermoe.runtime.placement import Placement

CONFIG = "steermoe.json"
WEIGHTS = "aligner.safetensors"
LANGUAGES = "languages.safetensors"  # the language identifier, where one was fitted
SOUNDS = "sounds.safetensors"  # the sound classifier, likewise
CARD = "README.md"
SHIPPED = {name: Path(str(files("steermoe") / "shipped" / name)) for name in ("default", "whisper", "paper")}


def find_model(name: StrPath) -> tuple[ModelConfig, Path | None]:
    """The config and weights of a shipped model, a model folder or such a model on the hub. A stock one has none."""
    folder = SHIPPED[name] if isinstance(name, str) and name in SHIPPED else Path(name)
    if not folder.is_dir():
        base = Base(id=str(name))
        if _is_stock(base):
            return stock_config(base), None
        folder = hub_file(base, WEIGHTS).parent
        config = _read_config(folder / CONFIG)
        if config.languages and _read_format(folder / CONFIG) > LAST_WITH_PROBE:
            hub_file(base, LANGUAGES)
        if config.sounds:
            hub_file(base, SOUNDS)
    elif not (folder / CONFIG).exists():
        if not (folder / "config.json").exists() and not is_firered(folder):
            raise SteerMoEError(f"{name}: not a model folder, as it has no {CONFIG}")
        return stock_config(Base(id=str(name))), None
    return _read_config(folder / CONFIG), folder / WEIGHTS


def _is_stock(base: Base) -> bool:
    """Whether a model on the hub is a base model. The cache is asked first, since the hub may not answer."""
    if cached(base, CONFIG) or not cached(base, "config.json"):
        with suppress(SteerMoEError):
            hub_file(base, CONFIG)
            return False
    hub_file(base, "config.json")
    return True


def load_model(name: StrPath, placement: Placement) -> SteerMoE:
    """On the meta device it gets no weights."""
    config, weights = find_model(name)
    model = SteerMoE(config, placement, load_model)
    if weights and placement.device.type != "meta":
        load_tensors(model.aligner, split_probe(read_tensors(weights))[0], weights)
        check_finite(model.aligner.state_dict(), weights)
        load_identifier(model, weights)
        load_sounds(model, weights)
    return model


def load_sounds(model: SteerMoE, weights: Path) -> None:
    """From the folder of the aligner's `weights`, if the model has a sound classifier."""
    if model.config.sounds:
        load_tensors(model.sounds, read_tensors(path := weights.with_name(SOUNDS)), path)


def load_identifier(model: SteerMoE, weights: Path) -> None:
    """From the folder of the aligner's `weights`, if the model has a fitted one."""
    if not model.config.languages:
        return
    path = weights.with_name(LANGUAGES)
    if not path.exists() and (probe := split_probe(read_tensors(weights))[1]):
        load_tensors(model.identifier, identifier_from_probe(probe, model.config.languages, model.identifier), weights)
    else:
        load_tensors(model.identifier, read_tensors(path), path)


def stock_config(encoder: Base) -> ModelConfig:
    return ModelConfig(architecture=Architecture(encoder=encoder, experts=0, window=True), skills=("draft",))


def _read_config(path: Path) -> ModelConfig:
    if (version := _read_format(path)) > FORMAT:
        raise SteerMoEError(f"{path}: format {version} is newer than {FORMAT}; upgrade steermoe")
    with naming(path):
        return ModelConfig.model_validate(current_config(json.loads(path.read_bytes())))


def _read_format(path: Path) -> int:
    with naming(path):
        return _Versioned.model_validate_json(path.read_bytes()).format


class _Versioned(BaseModel):
    format: int


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        with naming(path):
            return safetensors.torch.load(path.read_bytes())
    except SafetensorError as error:
        raise SteerMoEError(f"{path}: damaged ({error})") from error


def load_tensors(module: nn.Module, tensors: dict[str, Tensor], source: Path) -> None:
    expected = module.state_dict()
    for name in sorted(expected.keys() | tensors.keys()):
        found, wanted = (tuple(group[name].shape) if name in group else None for group in (tensors, expected))
        if found is None:
            raise SteerMoEError(f"{source}: the tensor {name} is missing")
        if found != wanted:
            raise SteerMoEError(
                f"{source}: {name} has shape {found}, but the configured base models need {wanted or 'none'}"
            )
    module.load_state_dict(tensors)


def save_model(model: SteerMoE, folder: Path, card: str) -> None:
    write_atomically(folder / WEIGHTS, safetensors.torch.save(model.aligner.state_dict()))
    if model.config.languages:
        write_atomically(folder / LANGUAGES, safetensors.torch.save(model.identifier.state_dict()))
    if model.config.sounds:
        write_atomically(folder / SOUNDS, safetensors.torch.save(model.sounds.state_dict()))
    write_atomically(folder / CARD, card)
    write_atomically(folder / CONFIG, model.config.model_dump_json(indent=2) + "\n")
