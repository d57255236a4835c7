"""A whole training run: check the data, ask the teachers, train the stages, fit decoding, save."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from steermoe.errors import SteerMoEError, naming
from steermoe.evaluation.parts import MAIN, read_by_default
from steermoe.evaluation.report import evaluate
from steermoe.evaluation.scoring import Score, score_texts
from steermoe.evaluation.summary import summarize
from steermoe.files import write_atomically
from steermoe.manifest import Row, StrPath
from steermoe.models.model import SteerMoE
from steermoe.options import DecodeOptions, Precision
from steermoe.runtime.placement import Placement, choose_placement
from steermoe.runtime.ranks import Ranks
from steermoe.store import save_model
from steermoe.training import teachers
from steermoe.training.build import build_model, load_baseline, only_adds_ears, start_weights
from steermoe.training.card import model_card, unchanged_card
from steermoe.training.checkpoint import Checkpoint
from steermoe.training.choice import choose_recipe
from steermoe.training.context import neighbours
from steermoe.training.corpus import Clip, is_foreign, read_corpus, read_dev, validation_rows
from steermoe.training.divide import divide, divide_evenly
from steermoe.training.dry_run import Estimate, estimate
from steermoe.training.engines import check_engine
from steermoe.training.fit import Texts, choose_defaults, fit_keywords, fit_rescorer
from steermoe.training.languages import fit_languages
from steermoe.training.loop import Trainer
from steermoe.training.phrases import cut_phrases
from steermoe.training.recipe import Recipe
from steermoe.training.recipe_files import read_recipe
from steermoe.training.resuming import read_as_trained
from steermoe.training.sounds import fit_sounds
from steermoe.training.tracking import check_trackers, tracking

MARK = ".steermoe-run"  # tells a run's folder, whose files may be replaced, from a user's own


@dataclass(frozen=True)
class Trained:
    folder: Path
    scores: dict[str, Score]  # on the validation clips, by part
    accuracy: float | None  # of the answers there
    before: Score | None = None  # with `never_worse`: the start's score there
    after: Score | None = None  # and that of the trained weights
    rank: int = 0  # of this process; the first alone writes the folder

    @property
    def worse(self) -> bool:
        """If so, the folder holds the start."""
        return bool(self.before and self.after and self.after.errors > self.before.errors)

    def summary(self) -> str:
        scores = {"before": self.before, "after": self.after} if self.before and self.after else self.scores
        lines = [summarize(scores)] if scores else []
        if self.worse:
            lines.append("training made it worse, so this is the model that it started from")
        elif self.accuracy is not None:
            lines.append(f"answers right: {self.accuracy:.1%}")
        return "\n".join(lines)


def train(
    recipe: StrPath,
    train: Sequence[StrPath] | StrPath = (),
    *,
    valid: StrPath | None = None,
    output: StrPath | None = None,
    overrides: Sequence[str] = (),
    encoding: str | None = None,
    device: str = "auto",
    dtype: Precision = "auto",
) -> Trained:
    """Train `recipe` into the folder `output`. The same call resumes a run that was stopped."""
    folder = Path(output or Path("runs") / Path(recipe).stem)
    work = folder / "training"
    placement = choose_placement(device, dtype, distributed=True, training=True)
    ranks = placement.ranks
    ranks.first(lambda: _check_folder(folder))
    settings = choose_recipe(recipe, lambda name: _settings(name, train, valid, overrides, encoding), placement)
    check_trackers(settings.run.trackers)
    check_engine(settings.run.engine, ranks)

    model = build_model(settings, placement)

    def into_turns(long: Sequence[Row]) -> list[Row]:
        return divide(load_baseline(settings, placement), long)

    saved = work / "checkpoint.safetensors"
    corpus = read_as_trained(model, settings, saved, _fingerprint)
    dev = read_dev(model, settings, into_turns)
    foreign = [clip for part in corpus for clip in part if is_foreign(model, clip)]  # they teach the identifier alone
    clips, held = ([clip for clip in part if not is_foreign(model, clip)] for part in corpus)
    rows = validation_rows(held)
    spoken = [row for row in rows if row.text is not None]
    checkpoint = Checkpoint(saved, _fingerprint(model, settings, clips, held))
    with _claimed(work, ranks):
        state = ranks.first(checkpoint.load)  # a run that cannot be resumed fails before the teachers' work
        before = _hear_start(settings, placement, spoken) if settings.never_worse else None
        ranks.first(lambda: write_atomically(work / "valid.jsonl", "".join(row.line() for row in rows)))
        cache = Path(settings.run.cache or work / "teachers.sqlite")
        if settings.active_stages:
            clips, held = (_teach(model, part, settings, cache) for part in (clips, held))
        _check_targets(settings, clips)
        clips += cut_phrases(model, clips, settings, cache)
        with tracking(settings.run.trackers if ranks.is_first else [], work) as report:
            Trainer(model, settings, clips, held, checkpoint, report, cache.with_name("frames")).run(state)

        if settings.language_probe and "draft" in model.config.skills:
            fit_languages(model, [*clips, *foreign], [*held, *dev], settings)
        if settings.sound_probe:
            fit_sounds(model, clips, settings)
        texts = _fit_decoding(model, settings, clips, held, dev)
        scores = {part: score_texts(spoken, found, texts.get("draft")) for part, found in texts.items()}
        asked = [replace(row, text=None) for row in rows if row.answer and "answer" in model.config.skills]
        accuracy = evaluate(model, asked, DecodeOptions(), folder).accuracy if asked else None
        result = Trained(folder, scores, accuracy, rank=ranks.index)
        if before is not None:
            after = texts[MAIN]
            result = replace(result, before=score_texts(spoken, before), after=score_texts(spoken, after, before))
        card = model_card(model, settings, clips, result.summary())
        if result.worse:
            model, card = load_baseline(settings, placement), unchanged_card(result.summary())
        ranks.first(lambda: save_model(model, folder, card))
    return result


def dry_run(
    recipe: StrPath,
    train: Sequence[StrPath] | StrPath = (),
    *,
    valid: StrPath | None = None,
    overrides: Sequence[str] = (),
    encoding: str | None = None,
    device: str = "auto",
    dtype: Precision = "auto",
) -> Estimate:
    """Check the recipe and every clip, and size the run. No weights are loaded and nothing is written."""
    shapes_only = Placement.without_weights(choose_placement(device, dtype, training=True).dtype)
    settings = choose_recipe(recipe, lambda name: _settings(name, train, valid, overrides, encoding), shapes_only)
    model = build_model(settings, shapes_only)
    return estimate(model, settings, *map(len, read_corpus(model, settings, divide_evenly)))


def _settings(
    recipe: StrPath,
    train: Sequence[StrPath] | StrPath,
    valid: StrPath | None,
    overrides: Sequence[str],
    encoding: str | None,
) -> Recipe:
    manifests = [os.fspath(path) for path in ([train] if isinstance(train, str | os.PathLike) else train)]
    given = {"train": manifests, "valid": valid and os.fspath(valid), "encoding": encoding}
    settings = read_recipe(recipe, overrides, {key: value for key, value in given.items() if value})
    if not settings.data.train:
        raise SteerMoEError(f"{recipe}: names no training data; give a manifest with --train")
    return settings


def _check_folder(folder: Path) -> None:
    if not (folder / "training" / MARK).exists() and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise SteerMoEError(f"{folder}: holds something other than a training run; choose another --output")


@contextmanager
def _claimed(work: Path, ranks: Ranks) -> Iterator[None]:
    """Mark the folder as a run's, and keep other runs out of it until this one ends or dies."""
    lock = FileLock(work / "lock", blocking=False)

    def claim() -> None:
        with naming(work):
            work.mkdir(parents=True, exist_ok=True)
            (work / MARK).touch()
            try:
                lock.acquire()
            except Timeout:
                raise SteerMoEError(f"{work.parent}: another run is writing there; choose another --output") from None

    ranks.first(claim)
    try:
        yield
    finally:
        lock.release()


def _fit_decoding(
    model: SteerMoE, recipe: Recipe, clips: Sequence[Clip], held: Sequence[Clip], dev: Sequence[Clip]
) -> dict[str, Texts]:
    """Returns each part's transcripts of the validation clips."""
    rows = [row for row in validation_rows([*held, *dev]) if row.text is not None]
    if not model.config.modes or not rows:
        return {}
    if "joint" in model.config.modes:
        fit_rescorer(model, rows, recipe.run.evidence, only_adds_ears(recipe, model.config.architecture))
    spoken = [row for row in validation_rows(held) if row.text is not None]
    if recipe.fit_keywords and "draft" in model.config.modes:
        fit_keywords(model, spoken, [clip.text or "" for clip in clips])
    return choose_defaults(model, spoken, recipe.decode) if spoken else {}


def _hear_start(recipe: Recipe, placement: Placement, rows: Sequence[Row]) -> dict[str, str]:
    """The transcripts that training has to improve on, by id."""
    if not rows:
        raise SteerMoEError("no clip with a `text` is held out to compare on; give --valid, or set never_worse=false")
    readings = read_by_default(load_baseline(recipe, placement), rows)
    return {id: reading.transcript.text for id, reading in readings.items()}


def _teach(model: SteerMoE, clips: list[Clip], recipe: Recipe, cache: Path) -> list[Clip]:
    clips = teachers.label(model, clips, recipe, cache)
    if any(stage.losses.distill for stage in recipe.active_stages.values()):
        clips = teachers.distill(model, clips, recipe, cache)
    return clips


def _check_targets(recipe: Recipe, clips: Sequence[Clip]) -> None:
    if not clips:
        raise SteerMoEError("no clip is left to train on")
    if any(stage.context for stage in recipe.active_stages.values()) and not neighbours(clips):
        raise SteerMoEError("no training row has a neighbour; give the rows a `session` and a `turn`")
    found = {"answer": any(clip.row.answer for clip in clips), "distill": any(clip.distilled for clip in clips)}
    for name, stage in recipe.active_stages.items():
        for loss, needs in (("answer", "a question and an answer"), ("distill", "speech")):
            if getattr(stage.losses, loss) and not found[loss]:
                raise SteerMoEError(f"no training row has {needs}; add some, or set stages.{name}.losses.{loss}=0")


def _fingerprint(model: SteerMoE, recipe: Recipe, clips: Sequence[Clip], held: Sequence[Clip]) -> bytes:
    """Of all that decides the weights. Files may move between a stop and a resume."""
    apart: dict[str, Any] = dict.fromkeys(
        ["run", "model", "start", "language_probe", "sound_probe", "fit_keywords", "fallback_recipe", "decode"], True
    )
    settings = recipe.model_dump_json(exclude=apart | {"data": {"train", "valid", "dev"}})
    digest = hashlib.sha256((settings + model.config.architecture.model_dump_json()).encode())
    if weights := start_weights(recipe):
        digest.update(weights.read_bytes())
    if any(stage.patience for stage in recipe.active_stages.values()):  # then validation chooses them
        digest.update(str(recipe.run.validate_every).encode())
        clips = [*clips, *held]
    conversations = any(stage.context for stage in recipe.active_stages.values())
    for clip in clips:
        sound = clip.digest or (clip.row.id, clip.seconds)
        place = (clip.row.session, clip.row.turn, clip.row.speaker) if conversations else ()
        digest.update(repr((sound, clip.text, clip.language, clip.row.question, clip.row.answer, *place)).encode())
    return digest.digest()
