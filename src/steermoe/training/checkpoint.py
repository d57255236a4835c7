"""One safetensors file with all that a resume needs: weights, optimiser state and position."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from steermoe.errors import SteerMoEError
from steermoe.files import write_atomically
from steermoe.store import read_tensors

Tensors = dict[str, Tensor]


@dataclass
class State:
    """How far a run has come."""

    stage: int = 0
    step: int = 0  # done in that stage
    earlier: int = 0  # steps of the stages before it; trackers need a count that only rises
    aligner: Tensors = field(default_factory=dict)
    optimizer: Tensors = field(default_factory=dict)
    # For a stage with `patience`: the weights with the lowest validation loss, and the validations since.
    best: Tensors = field(default_factory=dict)
    best_loss: float = math.inf
    waited: int = 0


GROUPS = ("aligner", "optimizer", "best")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    fingerprint: bytes  # of the recipe and the data, which a resume must not change

    def save(self, state: State) -> None:
        tensors = {f"{group}/{name}": tensor for group in GROUPS for name, tensor in getattr(state, group).items()}
        tensors["position"] = torch.tensor([state.stage, state.step, state.earlier, state.waited])
        tensors["best_loss"] = torch.tensor(state.best_loss, dtype=torch.float64)
        tensors["fingerprint"] = torch.tensor(list(self.fingerprint), dtype=torch.uint8)
        write_atomically(self.path, safetensors.torch.save(tensors))

    def is_of_another_run(self) -> bool:
        return self.path.exists() and not self._fits(read_tensors(self.path))

    def _fits(self, tensors: Tensors) -> bool:
        return bytes(tensors["fingerprint"].tolist()) == self.fingerprint

    def load(self) -> State:
        if not self.path.exists():
            return State()
        tensors = read_tensors(self.path)
        if not self._fits(tensors):
            raise SteerMoEError(
                f"{self.path}: comes from another recipe or other data; choose another --output, or delete it"
            )
        stage, step, earlier, waited = tensors["position"].tolist()
        aligner, optimizer, best = (_under(f"{group}/", tensors) for group in GROUPS)
        return State(stage, step, earlier, aligner, optimizer, best, tensors["best_loss"].item(), waited)


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
