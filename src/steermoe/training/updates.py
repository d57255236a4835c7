"""One update of the aligner, from a batch that is split among ranks and passes."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from steermoe.models.model import SteerMoE
from steermoe.training.centring import Centring
from steermoe.training.engines import ENGINES
from steermoe.training.examples import Example
from steermoe.training.frames import KeptFrames
from steermoe.training.losses import compute_losses, count_targets
from steermoe.training.recipe import Run, Stage


class Updater:
    def __init__(
        self, model: SteerMoE, stage: Stage, centring: Centring | None, run: Run, kept: KeptFrames | None = None
    ) -> None:
        self.model, self.stage, self.passes, self.kept = model, stage, run.accumulate, kept
        self.centring = centring if stage.rate("router") else None
        self.weights = {name: weight for name, weight in stage.losses if weight}
        groups = []
        for name, parameters in model.aligner.groups().items():
            for parameter in parameters:
                parameter.requires_grad_(stage.rate(name) > 0)
            if stage.rate(name):
                groups.append((parameters, stage.rate(name)))
        self.engine = ENGINES[run.engine](groups, stage, model.placement.ranks)

    def step(self, share: Sequence[Example], rate_factor: float) -> dict[str, float] | None:
        """Returns the batch's losses; or None, with nothing changed, if it is unreadable or they are not finite."""
        parameters = self.engine.parameters
        gradients = {parameter: torch.zeros_like(parameter) for parameter in parameters}
        sums, counts = self._zeros(), self._total(self._counts(share))
        factors = counts.new_tensor(list(self.weights.values())) / counts.clamp(min=1)
        for first in range(min(self.passes, len(share))):
            losses = self._losses(share[first :: self.passes])
            if losses.requires_grad:
                parts = torch.autograd.grad(losses @ factors, parameters, materialize_grads=True)
                for gradient, part in zip(gradients.values(), parts, strict=True):
                    gradient += part
            sums += losses.detach()
        if self.centring:
            self.centring.centre(gradients)
        self._clip_context(gradients)
        norm = self._total(torch.nn.utils.get_total_norm(gradients.values()))
        examples = self._total(sums.new_tensor(len(share)))
        if not (self._total(sums).sum() + norm).isfinite() or not examples:
            return None
        with self.centring.centred() if self.centring else nullcontext():
            self.engine.step(list(gradients.values()), rate_factor)
        return self._means(sums, counts)

    def _clip_context(self, gradients: dict[nn.Parameter, Tensor]) -> None:
        """By the norm of the whole batch's gradient, of which this rank holds a part."""
        attention = self.model.aligner.attention
        own = [gradients[weight] for weight in (attention.parameters() if attention else ()) if weight in gradients]
        if own:
            norm = self._total(torch.cat([gradient.flatten() for gradient in own])).norm()
            for gradient in own:
                gradient *= (self.stage.context_clip / norm).clamp(max=1)

    @torch.no_grad()
    def measure(self, batches: Iterable[Sequence[Example]]) -> dict[str, float]:
        """The losses over every rank's `batches`."""
        sums, counts = self._zeros(), self._zeros()
        for batch in filter(None, batches):
            sums += self._losses(batch)
            counts += self._counts(batch)
        return self._means(self._total(sums), self._total(counts))

    # Losses and their counts are vectors in the order of `weights`, so that ranks can add them.

    def _zeros(self) -> Tensor:
        return torch.zeros(len(self.weights), device=self.model.placement.device)

    def _losses(self, batch: Sequence[Example]) -> Tensor:
        losses = compute_losses(self.model, batch, self.stage, self.kept)
        return torch.stack([losses.get(name, zero) for name, zero in zip(self.weights, self._zeros(), strict=True)])

    def _counts(self, batch: Sequence[Example]) -> Tensor:
        counts = count_targets(self.model, batch, self.stage.losses)
        return self._zeros().new_tensor([counts[name] for name in self.weights])

    def _means(self, sums: Tensor, counts: Tensor) -> dict[str, float]:
        columns = zip(self.weights, sums.tolist(), counts.tolist(), strict=True)
        return {name: total / count for name, total, count in columns if count}

    def _total(self, tensor: Tensor) -> Tensor:
        return self.model.placement.ranks.sum(tensor)
