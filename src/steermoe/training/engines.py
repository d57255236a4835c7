"""From each rank's own gradients to the same new weights on all of them.

Ranks hand over finished gradients, so one whose share of a batch is empty, or reaches only some of
the weights, takes part in the same exchanges as the others.
"""

from collections import defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from steermoe.errors import SteerMoEError
from steermoe.runtime.ranks import Ranks
from steermoe.training.recipe import Stage

MOMENTS = ("exp_avg", "exp_avg_sq")

Groups = Sequence[tuple[list[nn.Parameter], float]]  # with their peak rates


class DataParallel:
    """Every rank holds all of AdamW's state. The aligner is a few megabytes, so one exchange sums its gradients."""

    def __init__(self, groups: Groups, stage: Stage, ranks: Ranks) -> None:
        self.parameters = [parameter for parameters, _ in groups for parameter in parameters]
        self.clip, self.ranks = stage.clip, ranks
        self.optimizer = torch.optim.AdamW(
            [{"params": parameters, "peak": peak} for parameters, peak in groups],
            betas=(0.9, 0.98),
            weight_decay=stage.weight_decay,
        )

    def step(self, gradients: Sequence[Tensor], rate_factor: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_factor
        self._update(gradients)

    def _update(self, gradients: Sequence[Tensor]) -> None:
        summed = self.ranks.sum(torch.cat([gradient.flatten() for gradient in gradients]))
        for parameter, part in zip(self.parameters, summed.split([p.numel() for p in self.parameters]), strict=True):
            parameter.grad = part.view_as(parameter)
        nn.utils.clip_grad_norm_(self.parameters, self.clip)
        self.optimizer.step()

    def state(self) -> dict[str, Tensor]:
        """The same from either engine, so that a run may resume on the other."""
        states = self.optimizer.state_dict()["state"].items()
        return {f"{index}/{name}": tensor for index, state in states for name, tensor in state.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            index, name = key.split("/")
            states[int(index)][name] = tensor
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": states})

    def close(self) -> None:
        self.optimizer.zero_grad()


class Zero2(DataParallel):
    """DeepSpeed's ZeRO, stage 2: each rank holds a slice of the summed gradients and of AdamW's state."""

    def __init__(self, groups: Groups, stage: Stage, ranks: Ranks) -> None:
        import deepspeed

        super().__init__(groups, stage, ranks)
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_clipping": stage.clip,
            "zero_optimization": {"stage": 2, "reduce_bucket_size": sum(p.numel() for p in self.parameters)},
        }
        weights = nn.ParameterList(self.parameters)
        self.engine: Any = deepspeed.initialize(model=weights, optimizer=self.optimizer, config=config)[0]
        self.slices = deepspeed.utils
        # DeepSpeed looks for every group's moments just once, after the first group's first step.
        for (own,) in (group["params"] for group in self.optimizer.param_groups):
            self.optimizer.state[own] = {"step": torch.tensor(0.0)} | {name: torch.zeros_like(own) for name in MOMENTS}

    def _update(self, gradients: Sequence[Tensor]) -> None:
        for parameter in self.parameters:  # DeepSpeed steps its own copy, and centring has just moved a bias
            self.slices.safe_set_full_fp32_param(parameter, parameter.data)
        # It takes gradients only from a backward pass, and averages them over the ranks.
        products = [(parameter * given).sum() for parameter, given in zip(self.parameters, gradients, strict=True)]
        self.engine.backward(self.ranks.count * torch.stack(products).sum())
        self.engine.step()

    def state(self) -> dict[str, Tensor]:
        step, tensors = next(iter(self.optimizer.state.values()))["step"], {}
        for index, parameter in enumerate(self.parameters):
            tensors[f"{index}/step"] = step.clone()
            for name in MOMENTS:
                tensors[f"{index}/{name}"] = self.slices.safe_get_full_optimizer_state(parameter, name)
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.step([torch.zeros_like(parameter) for parameter in self.parameters], 0)  # moves nothing
        for state in self.optimizer.state.values():
            state["step"].copy_(tensors["0/step"])
        for index, parameter in enumerate(self.parameters):
            for name in MOMENTS:
                self.slices.safe_set_full_optimizer_state(parameter, tensors[f"{index}/{name}"], name)

    def close(self) -> None:
        self.engine.destroy()
        for parameter in self.parameters:  # each is a view of one buffer, which safetensors may refuse
            parameter.data = parameter.data.clone()


ENGINES = {"ddp": DataParallel, "zero2": Zero2}


def check_engine(name: str, ranks: Ranks) -> None:
    if name == "zero2" and not find_spec("deepspeed"):
        raise SteerMoEError("run.engine: zero2 needs DeepSpeed; pip install deepspeed")
    if name == "zero2" and ranks.count == 1:
        raise SteerMoEError("run.engine: zero2 needs several processes, from torchrun or accelerate launch")
