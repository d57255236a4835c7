"""One safetensors file with all that a resume needs: weights, optimiser state and position."""

from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor
from torch.optim import Optimizer

from steermoe.errors import SteerMoEError
from steermoe.files import write_atomically
from steermoe.model.network import Network
from steermoe.store import load_tensors, read_tensors


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    fingerprint: bytes  # of the recipe and the data, which a resume must not change

    def save(self, network: Network, optimizer: Optimizer, stage: int, step: int) -> None:
        tensors = {f"aligner/{name}": tensor for name, tensor in network.aligner.state_dict().items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in state.items()}
        tensors["position"] = torch.tensor([stage, step])
        tensors["fingerprint"] = torch.tensor(list(self.fingerprint), dtype=torch.uint8)
        write_atomically(self.path, safetensors.torch.save(tensors))

    def position(self) -> tuple[int, int]:
        """The stage that was reached, and the steps done in it."""
        if not self.path.exists():
            return 0, 0
        tensors = read_tensors(self.path)
        if bytes(tensors["fingerprint"].tolist()) != self.fingerprint:
            raise SteerMoEError(
                f"{self.path}: comes from another recipe or other data; choose another --output, or delete it"
            )
        stage, step = tensors["position"].tolist()
        return stage, step

    def restore_weights(self, network: Network) -> None:
        load_tensors(network, _under("aligner/", read_tensors(self.path)), self.path)

    def restore_optimizer(self, optimizer: Optimizer) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in _under("optimizer/", read_tensors(self.path)).items():
            index, name = key.split("/")
            state.setdefault(int(index), {})[name] = tensor
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
