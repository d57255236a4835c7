"""One update of the aligner, from a batch that is split among ranks and passes.

The ranks are data-parallel. The aligner is a few megabytes, so its gradients are summed in one
exchange, and a rank whose share of a batch is empty simply adds zeros.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

from steermoe.model.network import Network
from steermoe.training.centring import Centring
from steermoe.training.examples import Example
from steermoe.training.losses import compute_losses, count_targets
from steermoe.training.recipe import Stage


class Updater:
    def __init__(self, network: Network, stage: Stage, centring: Centring | None, passes: int) -> None:
        self.network, self.stage, self.passes = network, stage, passes
        self.centring = centring if stage.lr.router else None
        self.weights = {name: weight for name, weight in stage.losses if weight}
        groups = []
        for name, parameters in network.aligner.groups().items():
            for parameter in parameters:
                parameter.requires_grad_(stage.rate(name) > 0)
                parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
            groups.append({"params": parameters, "peak": stage.rate(name)})
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=stage.weight_decay)

    def step(self, share: Sequence[Example], rate_factor: float) -> dict[str, float] | None:
        """Returns the batch's losses; or None, with nothing changed, if it is unreadable or they are not finite."""
        self.optimizer.zero_grad(set_to_none=False)
        sums, counts = self._zeros(), self._total(self._counts(share))
        examples = self._total(sums.new_tensor(len(share)))
        factors = counts.new_tensor(list(self.weights.values())) / counts.clamp(min=1)
        for first in range(min(self.passes, len(share))):
            losses = self._losses(share[first :: self.passes])
            if losses.requires_grad:
                (losses @ factors).backward()
            sums += losses.detach()
        self._sum_gradients()
        if self.centring:
            self.centring.centre_gradient()
        norm = torch.nn.utils.clip_grad_norm_(self.network.aligner.parameters(), self.stage.clip)
        if not (self._total(sums).sum() + norm).isfinite() or not examples:
            return None
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_factor
        with self.centring.centred() if self.centring else nullcontext():
            self.optimizer.step()
        return self._means(sums, counts)

    @torch.no_grad()
    def measure(self, batches: Iterable[Sequence[Example]]) -> dict[str, float]:
        """The losses over every rank's `batches`."""
        sums, counts = self._zeros(), self._zeros()
        for batch in filter(None, batches):
            sums += self._losses(batch)
            counts += self._counts(batch)
        return self._means(self._total(sums), self._total(counts))

    def state(self) -> dict[str, Tensor]:
        states = self.optimizer.state_dict()["state"].items()
        return {f"{index}/{name}": tensor for index, state in states for name, tensor in state.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            index, name = key.split("/")
            states[int(index)][name] = tensor
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": states})

    # Losses and their counts are vectors in the order of `weights`, so that ranks can add them.

    def _zeros(self) -> Tensor:
        return torch.zeros(len(self.weights), device=self.network.placement.device)

    def _losses(self, batch: Sequence[Example]) -> Tensor:
        losses = compute_losses(self.network, batch, self.stage.losses)
        return torch.stack([losses.get(name, zero) for name, zero in zip(self.weights, self._zeros(), strict=True)])

    def _counts(self, batch: Sequence[Example]) -> Tensor:
        counts = count_targets(self.network, batch, self.stage.losses)
        return self._zeros().new_tensor([counts[name] for name in self.weights])

    def _means(self, sums: Tensor, counts: Tensor) -> dict[str, float]:
        columns = zip(self.weights, sums.tolist(), counts.tolist(), strict=True)
        return {name: total / count for name, total, count in columns if count}

    def _total(self, tensor: Tensor) -> Tensor:
        return self.network.placement.ranks.sum(tensor)

    def _sum_gradients(self) -> None:
        gradients = [p.grad for p in self.network.aligner.parameters() if p.grad is not None]
        summed = self._total(torch.nn.utils.parameters_to_vector(gradients))
        for gradient, part in zip(gradients, summed.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(part.view_as(gradient))
