"""The stages, step by step: batches, learning rates, validation, early stopping and checkpoints."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, islice
from pathlib import Path
from statistics import fmean

from steermoe.audio.reading import Waveform
from steermoe.errors import SteerMoEError
from steermoe.evaluation.report import evaluate
from steermoe.evaluation.summary import summarize
from steermoe.migrations import split_probe
from steermoe.models.aligner import LanguageSteering, Steering
from steermoe.models.model import SteerMoE
from steermoe.options import DecodeOptions
from steermoe.progress import track
from steermoe.store import load_tensors, save_model
from steermoe.training.build import start_weights
from steermoe.training.centring import Centring, measure_units
from steermoe.training.checkpoint import Checkpoint, State
from steermoe.training.corpus import Clip, validation_rows
from steermoe.training.examples import Example, Plan, Planner, Renderer
from steermoe.training.frames import KeptFrames
from steermoe.training.probe import fit_projection
from steermoe.training.recipe import Augment, Recipe, Stage
from steermoe.training.regression import regress_projection
from steermoe.training.tracking import Report
from steermoe.training.updates import Updater
from steermoe.training.workers import in_workers

CENTRING_CLIPS = 32
MAX_SKIPS = 10  # batches in a row that cannot be read, or whose loss or gradient is not finite

log = logging.getLogger(__name__)


def rate_factor(step: int, steps: int, warmup: float) -> float:
    """A linear rise, then half a cosine down to 0."""
    rising = math.ceil(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


def count_steps(stage: Stage, epoch: Iterable[object]) -> int:
    """The lesser of its `steps` and its `epochs`. Of a huge epoch, no more batches are planned than that takes."""
    if stage.steps and not stage.epochs:
        return stage.steps
    epochs = stage.epochs or 1
    enough = stage.steps and math.ceil(stage.steps / epochs)
    steps = math.ceil(epochs * sum(1 for _ in islice(epoch, enough)))
    return min(steps, stage.steps or steps)


def _listed(losses: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in losses.items()) or "none"


@dataclass(frozen=True)
class Trainer:
    model: SteerMoE
    recipe: Recipe
    train: Sequence[Clip]
    valid: Sequence[Clip]
    checkpoint: Checkpoint
    report: Report
    frames: Path  # the folder for kept frames

    @cached_property
    def _centring(self) -> Centring | None:
        steering, stages = self.model.aligner.steering, self.recipe.active_stages.values()
        if type(steering) is not Steering or not self.recipe.centre_router or not any(s.rate("router") for s in stages):
            return None
        return Centring(self.model, steering, self._sample())

    def _sample(self) -> list[Waveform]:
        spread = self.train[:: math.ceil(len(self.train) / CENTRING_CLIPS)]
        return [e.samples for e in self._renderer(Augment())([Plan((clip,), (0.0, 0.0), None, 0) for clip in spread])]

    @cached_property
    def _steered_languages(self) -> tuple[str, ...]:
        if not isinstance(self.model.aligner.steering, LanguageSteering):
            return ()
        return tuple(sorted({clip.language for clip in self.train if clip.language}))

    def run(self, state: State) -> None:
        """Carry out whatever of the stages `state` does not already hold."""
        steering, is_new = self.model.aligner.steering, not start_weights(self.recipe)
        # The router's means come from the first weights, also on a resume.
        if self._centring and is_new:
            self._centring.initialize()
        if isinstance(steering, LanguageSteering):
            if is_new:
                measure_units(self.model.encoder, steering, self._sample())
                self.model.placement.ranks.agree(steering.buffers())
            if any(stage.moves_encoder(self.recipe.model) for stage in self.recipe.active_stages.values()):
                steering.trained[steering.indices(self._steered_languages).long()] = 1
        if state.aligner:
            load_tensors(self.model.aligner, split_probe(state.aligner)[0], self.checkpoint.path)
        for index, (name, stage) in enumerate(self.recipe.stages.items()):
            if index >= state.stage and name in self.recipe.active_stages:
                state = State(index + 1, earlier=self._run_stage(name, stage, replace(state, stage=index)))
                self._save(state)

    def _run_stage(self, name: str, stage: Stage, state: State) -> int:
        """Returns the number of steps in this stage and those before it."""
        changes, run, done = stage.augment or self.recipe.augment, self.recipe.run, state.step
        planner = Planner(
            self.model,
            self.train,
            changes,
            self.recipe.data.balance,
            stage.answers,
            bool(stage.context),
            stage.keep_frames,
        )
        kept = KeptFrames(self.model, self.frames) if stage.keep_frames else None

        def epochs() -> Iterator[Iterator[list[Plan]]]:
            return (planner.epoch([self.recipe.seed, state.stage, epoch], stage.batch_seconds) for epoch in count())

        def batches(start: int, stop: int) -> Iterator[list[Plan]]:
            return islice(chain.from_iterable(epochs()), start, stop)

        steps = count_steps(stage, next(epochs()))
        if stage.probe and not done:
            probed = track(self._render(batches(0, stage.probe), changes), "Probing", stage.probe)
            fit_projection(self.model, probed, self.recipe.token_scale)
        if stage.regress and not done:
            heard = track(self._render(batches(0, stage.regress), changes), "Regressing", stage.regress)
            regress_projection(self.model, heard, kept)
        ranks = self.model.placement.ranks
        ranks.agree(self.model.aligner.parameters())
        updater = Updater(self.model, stage, self._centring, run, kept)
        if done:
            updater.engine.restore(state.optimizer)
        log.info("%s: %d steps%s", name, steps, f", resuming after step {done}" if done else "")

        history: dict[str, list[float]] = defaultdict(list)
        skips, began = 0, time.monotonic()
        shares = self._render(map(ranks.share, batches(done, steps)), changes, stage)
        for step, share in enumerate(track(shares, name, steps, done), done + 1):
            losses = updater.step(share, rate_factor(step - 1, steps, stage.warmup))
            skips = skips + 1 if losses is None else 0
            if skips == MAX_SKIPS:
                raise SteerMoEError(
                    f"stage {name}: {skips} batches up to step {step} were unreadable, or their loss was not finite; "
                    "check the audio, or lower the learning rates. The last checkpoint is untouched"
                )
            for loss, value in (losses or {}).items():
                history[loss].append(value)
            self.report({f"{name}/train/{loss}": value for loss, value in (losses or {}).items()}, state.earlier + step)
            if step == steps or step % run.validate_every == 0:
                left = (time.monotonic() - began) / (step - done) * (steps - step) / 60
                train, valid = {loss: fmean(values) for loss, values in history.items()}, self._validate(updater)
                history.clear()
                log.info(
                    "%s %d/%d, %.1f min left: train %s; valid %s",
                    name,
                    step,
                    steps,
                    left,
                    *map(_listed, (train, valid)),
                )
                self.report({f"{name}/valid/{loss}": value for loss, value in valid.items()}, state.earlier + step)
                if run.score_validations:
                    self._score(name, state.earlier + step)
                if run.snapshots:
                    self._snapshot(f"{name}-{step}")
                if stage.patience and valid and self._out_of_patience(stage, state, valid):
                    log.info("%s: stopping, as the last %d validations were no better", name, state.waited)
                    break
            if step % run.save_every == 0 and step < steps and not skips:
                self._save(replace(state, step=step, optimizer=updater.engine.state()))
        updater.engine.close()
        if state.best:
            self.model.aligner.load_state_dict(split_probe(state.best)[0])
        return state.earlier + steps

    def _out_of_patience(self, stage: Stage, state: State, valid: Mapping[str, float]) -> bool:
        """Note a validation in `state`."""
        loss = sum(getattr(stage.losses, name) * value for name, value in valid.items())
        state.waited += 1
        if loss < state.best_loss:
            state.best = {name: tensor.clone() for name, tensor in self.model.aligner.state_dict().items()}
            state.best_loss, state.waited = loss, 0
        return state.waited == stage.patience

    def _save(self, state: State) -> None:
        state.aligner = self.model.aligner.state_dict()
        self.model.placement.ranks.first(lambda: self.checkpoint.save(state))

    def _score(self, name: str, step: int) -> None:
        rows = [replace(row, question=None) for row in validation_rows(self.valid) if row.text is not None]
        if rows and self.model.config.modes and (score := evaluate(self.model, rows, DecodeOptions(), name).score):
            log.info("%s", summarize({name: score}))
            self.report({f"{name}/errors/{code}": rate.error_rate for code, rate in score.languages.items()}, step)

    def _snapshot(self, name: str) -> None:
        folder, card = self.checkpoint.path.parent / name, f"# A steermoe model\n\nA snapshot of a run, at {name}.\n"
        self.model.placement.ranks.first(lambda: save_model(self.model, folder, card))

    def _validate(self, updater: Updater) -> dict[str, float]:
        if not self.valid:
            return {}
        ranks = self.model.placement.ranks
        seconds = updater.stage.batch_seconds / ranks.count / updater.passes
        plans = list(
            Planner(self.model, self.valid, Augment(), 0, context=bool(updater.stage.context)).epoch([0], seconds)
        )
        return updater.measure(self._render(ranks.share(plans), Augment(), updater.stage))

    def _renderer(self, changes: Augment, stage: Stage | None = None) -> Renderer:
        attention = self.recipe.model.attention
        hears = self.model.config.llm_hears and not self.recipe.model.is_cascade
        voiced = attention.audio if attention and stage and stage.attends and hears else 0.0
        return Renderer(
            changes,
            self.recipe.data,
            self.model.encoder.window,
            stage.context if stage else None,
            voiced,
            self._steered_languages,
        )

    def _render(
        self, batches: Iterable[Sequence[Plan]], changes: Augment, stage: Stage | None = None
    ) -> Iterator[list[Example]]:
        return in_workers(self._renderer(changes, stage), batches, self.recipe.run.workers)
