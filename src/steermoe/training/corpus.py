"""The training data: every clip checked, and whole sessions or speakers held out."""

import hashlib
import logging
import math
import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, repeat

from steermoe.audio.reading import SAMPLE_RATE, TooLong
from steermoe.decoding.turns import Turn, allowed_languages
from steermoe.errors import SteerMoEError, naming
from steermoe.manifest import Row, read_manifest
from steermoe.models.model import SteerMoE
from steermoe.progress import track
from steermoe.text.languages import parse_languages
from steermoe.training.recipe import Recipe
from steermoe.training.workers import in_workers

MOST_HELD = 2000  # clips of a manifest; more would only slow validation down
CROP_SECONDS = (0.3, 4.0)

Divide = Callable[[Sequence[Row]], list[Row]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exchange:
    question: str
    answer: str
    complete: bool = True  # an answer that was cut short must not teach where answers end


@dataclass(frozen=True, slots=True)
class Clip:
    """A row that has been checked, with what it is to teach."""

    row: Row
    seconds: float
    digest: str | None  # of the samples, unless they were trusted unread
    text: str | None  # "" where nobody speaks; None until the teacher has listened
    language: str | None
    heard: str | None = None  # the teacher's transcript, where a stage wants its errors in the context
    cropped: bool = False  # it begins and ends inside a word
    distilled: Exchange | None = None  # a question about the words, and the LLM's own answer


def _clip(row: Row, seconds: float, digest: str | None) -> Clip:
    return Clip(row, seconds, digest, None if row.text is None else row.text.strip(), _language(row.language))


@cache
def _language(tags: str | None) -> str | None:
    """None for "auto" or a set, which leave the choice to the teacher."""
    named = parse_languages(tags, None)
    return named[0] if len(named) == 1 else None


def _measure(window: float, trusting: bool, row: Row) -> Clip | SteerMoEError:
    try:
        if trusting and row.duration and row.duration <= window:
            with naming(row.audio):
                os.stat(row.audio)  # noqa: PTH116  pathlib is slow for a million
            return _clip(row, row.duration, None)
        samples = row.read(window)
        return _clip(row, len(samples) / SAMPLE_RATE, hashlib.sha256(samples.tobytes()).hexdigest())
    except SteerMoEError as error:
        return error


def _read_turn(window: float, numbered: tuple[int, Clip]) -> Turn | SteerMoEError:
    index, clip = numbered
    try:
        return Turn(str(index), clip.row.read(window), parse_languages(clip.language or clip.row.language, None))
    except SteerMoEError as error:
        return error


def read_turns(clips: Sequence[Clip], window: float, workers: int) -> Iterator[Turn | SteerMoEError]:
    """Each clip as a turn whose id is its index, or why it cannot be read."""
    return in_workers(partial(_read_turn, window), list(enumerate(clips)), workers)


def is_foreign(model: SteerMoE, clip: Clip) -> bool:
    """Whether it is in a language that only the model's fallback knows."""
    return bool(model.has_decoder and clip.language and clip.language not in model.decoder.languages)


def check_rows(
    model: SteerMoE,
    rows: Sequence[Row],
    workers: int,
    source: str,
    trusting: bool = False,
    divide: Divide | None = None,
) -> list[Clip]:
    """Decode every clip. Those that cannot be used are named, counted and left out.

    When `trusting`, a row with a `duration` only has to have its file.
    """
    measure = partial(_measure, model.encoder.window, trusting)
    measured = model.placement.ranks.map(lambda own: in_workers(measure, own, 0 if trusting else workers), rows)
    clips = []
    long = []
    for row, found in zip(rows, track(measured, "Checking audio", len(rows)), strict=True):
        if divide and isinstance(found, TooLong) and not row.question:
            long.append(row)
            continue
        problem = _problem(model, found) if isinstance(found, Clip) else found
        if problem:
            log.warning("left out %s", problem)
        elif isinstance(found, Clip):
            clips.append(found)
    left_out = len(rows) - len(clips) - len(long)
    if divide and long and (turns := divide(long)):
        clips += check_rows(model, turns, workers, f"{source}: the turns of its {len(long)} long recordings")
    if not clips:
        raise SteerMoEError(f"{source}: none of its {len(rows)} rows can be used")
    hours, unread = sum(clip.seconds for clip in clips) / 3600, "; not decoded yet" if trusting else ""
    log.info("%s: %d clips, %.2f h; %d left out%s", source, len(clips), hours, left_out, unread)
    return clips


def _problem(model: SteerMoE, clip: Clip) -> str | None:
    if (clip.row.question is None) != (clip.row.answer is None):
        return f"{clip.row.id}: has a question or an answer without the other"
    try:
        allowed_languages(model, clip.row.language)
    except SteerMoEError:
        return f"{clip.row.id}: the encoder does not know the language {clip.row.language!r}"
    if clip.text and model.has_decoder and not model.decoder.fits(clip.text):
        return f"{clip.row.id}: its text is longer than the decoder can write"
    return None


def hold_out(clips: Sequence[Clip], share: float, seed: int) -> tuple[list[Clip], list[Clip]]:
    """Split into training and validation: by session, else by speaker, else by recording, else by clip."""
    keys: list[Callable[[Row], str | None]] = [lambda row: row.session, lambda row: row.speaker, lambda row: row.audio]
    key = next((key for key in keys if len({key(clip.row) for clip in clips}) > 1), lambda row: row.id)
    groups = defaultdict(list)
    for index, clip in enumerate(clips):
        groups[key(clip.row) or index].append(index)
    held: set[int] = set()
    shuffled, wanted = (
        random.Random(seed).sample(list(groups.values()), len(groups)),
        min(share * len(clips), MOST_HELD),
    )
    shuffled.remove(max(shuffled, key=len))  # the largest always trains
    # Those that would overshoot by far come last, smallest first.
    for group in sorted(shuffled, key=lambda group: max(len(group), 2 * wanted)):
        if len(held) < wanted and (not held or len(group) <= 2 * wanted):
            held.update(group)
    return [clip for i, clip in enumerate(clips) if i not in held], [clips[i] for i in sorted(held)]


def validation_rows(clips: Sequence[Clip]) -> list[Row]:
    """With ids that are unique across manifests, and paths that hold from any folder."""
    return [clip.row.located(os.path.realpath, f"{index}/{clip.row.id}") for index, clip in enumerate(clips)]


def _is_short(clip: Clip) -> bool:
    return sum(map(str.isalnum, clip.text or "")) == 1


def _crops(clips: Iterable[Clip], count: int, seed: int) -> list[Row]:
    """Unlabelled pieces of speech, from a word to a phrase, with a bias to the rarer languages."""
    by_language = defaultdict(list)
    for clip in clips:
        if clip.text != "" and clip.row.answer is None:
            by_language[clip.language].append(clip)
    choose, rows, pools = random.Random(seed), [], list(by_language.values())
    for index in range(count if pools else 0):
        clip = choose.choice(choose.choices(pools, [math.sqrt(len(pool)) for pool in pools])[0])
        seconds = min(clip.seconds, math.exp(choose.uniform(*map(math.log, CROP_SECONDS))))
        start = (clip.row.start or 0) + choose.uniform(0, clip.seconds - seconds)
        rows.append(
            replace(clip.row, utt_id=f"{clip.row.id}/{index}", start=start, duration=seconds, text=None, session=None)
        )
    return rows


def read_dev(model: SteerMoE, recipe: Recipe, divide: Divide) -> list[Clip]:
    """The clips of `data.dev`."""
    clips = []
    for index, path in enumerate(recipe.data.dev):
        rows = read_manifest(path, recipe.data.encoding)
        rows = [replace(row, session=row.session and f"dev {index}/{row.session}") for row in rows]
        clips += check_rows(model, rows, recipe.run.workers, path, divide=divide)
    return clips


def read_corpus(model: SteerMoE, recipe: Recipe, divide: Divide | None = None) -> tuple[list[Clip], list[Clip]]:
    """The training and the validation clips. `divide` makes turns of a recording that is longer than the window."""
    data, workers = recipe.data, recipe.run.workers
    paths = [*data.train, *filter(None, [data.valid])]
    manifests = {path: read_manifest(path, data.encoding) for path in paths}
    if len(manifests) > 1:  # they may well use the same names for their sessions
        for index, rows in enumerate(manifests.values()):
            rows[:] = (replace(row, session=f"{index}/{row.session}") if row.session else row for row in rows)
    clips = {
        path: check_rows(model, rows, workers, path, len(rows) > data.decode_up_to, divide)
        for path, rows in manifests.items()
    }
    train, valid = [], clips[data.valid] if data.valid else []
    seconds = sum(clip.seconds for path in data.train for clip in clips[path])
    used = min(1.0, 3600 * data.hours / seconds) if data.hours else 1.0
    for path, repeats in zip(data.train, chain(data.repeats, repeat(1)), strict=False):
        kept, held = hold_out(clips[path], 0 if data.valid else used * data.holdout, recipe.seed)
        choose = random.Random(recipe.seed)
        kept = choose.sample(kept, math.ceil(used * len(kept))) if used < 1 else kept
        kept = [clip for clip in kept if data.short == 1 or not _is_short(clip) or choose.random() < data.short]
        train += kept * repeats
        valid += held
    if not all(clip.digest for clip in valid):
        valid = check_rows(model, [clip.row for clip in valid], workers, "validation")
    log.info("%d clips to train on, %d to validate on", len(train), len(valid))
    if crops := _crops(train, data.crops, recipe.seed):
        train += [replace(clip, cropped=True) for clip in check_rows(model, crops, workers, "crops")]
    return train, valid
