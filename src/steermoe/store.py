"""Model folders: a JSON config, the trained tensors alone, and a card."""

from importlib.resources import files
from pathlib import Path

import safetensors.torch
from pydantic import BaseModel
from safetensors import SafetensorError
from torch import Tensor

from steermoe.errors import SteerMoEError, naming
from steermoe.files import write_atomically
from steermoe.manifest import StrPath
from steermoe.models.config import FORMAT, Architecture, Base, ModelConfig
from steermoe.models.hub import hub_file
from steermoe.models.network import Network
from steermoe.runtime.placement import Placement

CONFIG = "steermoe.json"
WEIGHTS = "aligner.safetensors"
CARD = "README.md"
SHIPPED = Path(str(files("steermoe") / "default"))


def find_model(name: StrPath) -> tuple[ModelConfig, Path | None]:
    """The config and weights of "default", a model folder or such a model on the hub. A plain Whisper has none."""
    folder = SHIPPED if name == "default" else Path(name)
    if not folder.is_dir():
        try:
            hub_file(Base(id=str(name)), CONFIG)
        except SteerMoEError:
            hub_file(Base(id=str(name)), "config.json")
            return stock_config(Base(id=str(name))), None
        folder = hub_file(Base(id=str(name)), WEIGHTS).parent
    elif not (folder / CONFIG).exists():
        if not (folder / "config.json").exists():
            raise SteerMoEError(f"{name}: not a model folder, as it has no {CONFIG}")
        return stock_config(Base(id=str(name))), None
    return _read_config(folder / CONFIG), folder / WEIGHTS


def load_network(name: StrPath, placement: Placement) -> Network:
    config, weights = find_model(name)
    network = Network(config, placement)
    if weights:
        load_tensors(network, read_tensors(weights), weights)
    return network


def stock_config(encoder: Base) -> ModelConfig:
    return ModelConfig(architecture=Architecture(encoder=encoder, experts=0, window=True), skills=("draft",))


def _read_config(path: Path) -> ModelConfig:
    with naming(path):
        content = path.read_bytes()
        if (version := _Versioned.model_validate_json(content).format) > FORMAT:
            raise SteerMoEError(f"{path}: format {version} is newer than {FORMAT}; upgrade steermoe")
        return ModelConfig.model_validate_json(content)


class _Versioned(BaseModel):
    format: int


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        with naming(path):
            return safetensors.torch.load(path.read_bytes())
    except SafetensorError as error:
        raise SteerMoEError(f"{path}: damaged ({error})") from error


def load_tensors(network: Network, tensors: dict[str, Tensor], source: Path) -> None:
    expected = network.aligner.state_dict()
    for name in sorted(expected.keys() | tensors.keys()):
        found, wanted = (tuple(group[name].shape) if name in group else None for group in (tensors, expected))
        if found is None:
            raise SteerMoEError(f"{source}: the tensor {name} is missing")
        if found != wanted:
            raise SteerMoEError(
                f"{source}: {name} has shape {found}, but the configured base models need {wanted or 'none'}"
            )
    network.aligner.load_state_dict(tensors)


def save_network(network: Network, folder: Path, card: str) -> None:
    write_atomically(folder / WEIGHTS, safetensors.torch.save(network.aligner.state_dict()))
    write_atomically(folder / CARD, card)
    write_atomically(folder / CONFIG, network.config.model_dump_json(indent=2) + "\n")
