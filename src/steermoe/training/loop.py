"""The training loop of one stage."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, islice
from statistics import fmean

import torch
from accelerate import Accelerator

from steermoe.errors import SteerMoEError
from steermoe.model.network import Network
from steermoe.progress import track
from steermoe.store import find_model
from steermoe.training.centring import Centring
from steermoe.training.checkpoint import Checkpoint
from steermoe.training.corpus import Clip, in_workers
from steermoe.training.examples import Example, Plan, Planner, Renderer
from steermoe.training.losses import compute_losses
from steermoe.training.probe import fit_projection
from steermoe.training.recipe import Augment, Recipe, Stage

CENTRING_CLIPS = 32
MAX_SKIPS = 10  # batches in a row with a loss or a gradient that is not finite

log = logging.getLogger(__name__)


def rate_factor(step: int, steps: int, warmup: float) -> float:
    """A linear rise, then half a cosine down to 0."""
    rising = math.ceil(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


def _means(history: dict[str, list[float]]) -> str:
    return ", ".join(f"{name} {fmean(values):.4f}" for name, values in history.items())


@dataclass(frozen=True)
class Trainer:
    network: Network
    recipe: Recipe
    train: Sequence[Clip]
    valid: Sequence[Clip]
    checkpoint: Checkpoint
    accelerator: Accelerator

    @cached_property
    def _centring(self) -> Centring | None:
        steering = self.network.aligner.steering
        if steering is None or not self.recipe.centre_router:
            return None
        clips = self.train[:: math.ceil(len(self.train) / CENTRING_CLIPS)]
        return Centring(self.network, steering, [clip.row.read(self.network.encoder.window) for clip in clips])

    def run(self) -> None:
        """Carry out whatever of the stages the checkpoint does not already hold."""
        if not (self.recipe.start and find_model(self.recipe.start)[1]) and self._centring:
            self._centring.initialize()
        reached, done = self.checkpoint.position()
        if done:
            self.checkpoint.restore_weights(self.network)
        for index, (name, stage) in enumerate(self.recipe.stages.items()):
            if index >= reached and name in self.recipe.active_stages:
                self._run_stage(index, name, stage, done if index == reached else 0)

    def _run_stage(self, index: int, name: str, stage: Stage, done: int) -> None:
        changes = stage.augment or self.recipe.augment
        planner = Planner(self.network, self.train, changes, self.recipe.data.balance, stage.answers)
        epochs = (planner.epoch([self.recipe.seed, index, epoch], stage.batch_seconds) for epoch in count())
        first = next(epochs)
        steps = stage.steps or math.ceil(stage.epochs * len(first))
        if done == steps:
            return
        plans = list(islice(chain(first, chain.from_iterable(epochs)), done, steps))
        if stage.probe and not done:
            probed = list(islice(chain.from_iterable(
                planner.epoch([self.recipe.seed, index, epoch], stage.batch_seconds) for epoch in count()), stage.probe))
            batches = track(self._render(probed, changes), "Probing", len(probed))
            fit_projection(self.network, batches, self.recipe.token_scale)
        optimizer = self._optimizer(stage)
        if done:
            self.checkpoint.restore_optimizer(optimizer)
            log.info("%s: resuming after step %d of %d", name, done, steps)

        history: dict[str, list[float]] = defaultdict(list)
        skips, began, run = 0, time.monotonic(), self.recipe.run
        batches = track(self._render(plans, changes), name, steps, done)
        for step, batch in enumerate(batches, done + 1):
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * rate_factor(step - 1, steps, stage.warmup)
            losses = self._step(batch, stage, optimizer)
            skips = skips + 1 if losses is None else 0
            if skips == MAX_SKIPS:
                raise SteerMoEError(
                    f"stage {name}: the loss was not finite for {skips} batches up to step {step}; "
                    "lower the learning rates. The last checkpoint is untouched"
                )
            for loss, value in (losses or {}).items():
                history[loss].append(value)
            if step == steps or (step % run.save_every == 0 and not skips):
                self.checkpoint.save(self.network, optimizer, index, step)
            if step == steps or step % run.validate_every == 0:
                left = (time.monotonic() - began) / (step - done) * (steps - step) / 60
                figures = f"train {_means(history)}; valid {self._validate(stage) or 'none'}"
                log.info("%s %d/%d, %.1f min left: %s", name, step, steps, left, figures)
                history.clear()

    def _optimizer(self, stage: Stage) -> torch.optim.Optimizer:
        groups = []
        for name, parameters in self.network.aligner.groups().items():
            peak = stage.lr.of(name)
            for parameter in parameters:
                parameter.requires_grad_(peak > 0)
            groups.append({"params": parameters, "peak": peak})
        return torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=stage.weight_decay)

    def _step(self, batch: list[Example], stage: Stage, optimizer: torch.optim.Optimizer) -> dict[str, float] | None:
        """One update. Returns the losses, or None if they were not finite and nothing was changed."""
        optimizer.zero_grad()
        losses = compute_losses(self.network, batch, stage.losses)
        terms = [getattr(stage.losses, name) * loss for name, loss in losses.items() if loss.requires_grad]
        if terms:
            total = torch.stack(terms).sum()
            self.accelerator.backward(total)
            centring = self._centring if stage.lr.router else None
            if centring:
                centring.centre_gradient()
            norm = self.accelerator.clip_grad_norm_(self.network.aligner.parameters(), stage.clip)
            if not (total + norm).isfinite():
                return None
            with centring.centred() if centring else nullcontext():
                optimizer.step()
        return {name: loss.item() for name, loss in losses.items()}

    @torch.no_grad()
    def _validate(self, stage: Stage) -> str:
        history = defaultdict(list)
        if self.valid:
            plans = Planner(self.network, self.valid, Augment(), balance=0).epoch([0], stage.batch_seconds)
            for batch in self._render(plans, Augment()):
                for name, loss in compute_losses(self.network, batch, stage.losses).items():
                    history[name].append(loss.item())
        return _means(history)

    def _render(self, plans: Sequence[list[Plan]], changes: Augment) -> Iterator[list[Example]]:
        renderer = Renderer(changes, self.recipe.data, self.network.encoder.window)
        return in_workers(renderer, plans, self.recipe.run.workers)
