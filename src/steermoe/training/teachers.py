"""What the frozen models say before training: the stock encoder's transcripts, and the LLM's own answers."""

import hashlib
import json
import logging
import random
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from steermoe.decoding.first_pass import transcribe_alone
from steermoe.decoding.turns import Turn, map_turns
from steermoe.errors import SteerMoEError, naming
from steermoe.models.config import PADDED_BELOW
from steermoe.models.llm.prompts import about
from steermoe.models.model import SteerMoE
from steermoe.progress import track
from steermoe.runtime.batching import batch_by_size
from steermoe.runtime.ranks import Ranks
from steermoe.text.restyle import is_bare, restyle
from steermoe.training.build import start_weights
from steermoe.training.corpus import Clip, Exchange, read_turns
from steermoe.training.recipe import Recipe

T = TypeVar("T")

ANSWER_TOKENS = 64
BATCH_TOKENS = 8192

log = logging.getLogger(__name__)


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as store:
            store.execute("PRAGMA synchronous = OFF")
            store.execute("CREATE TABLE IF NOT EXISTS outputs (key TEXT PRIMARY KEY, value TEXT)")
            yield store
    except sqlite3.Error as error:
        raise SteerMoEError(f"{path}: cannot hold the teachers' outputs ({error})") from error


def cached(
    ranks: Ranks,
    path: Path,
    items: Sequence[T],
    key: Callable[[T], Any],
    work: Callable[[Sequence[T]], Iterable[tuple[T, Any]]],
) -> list[Any]:
    """Each item's result, from the cache or else from `work`. What is done survives a kill; None is not kept."""

    def name(item: T) -> str:
        return hashlib.sha256(json.dumps(key(item)).encode()).hexdigest()

    with _opened(path) if ranks.is_first else nullcontext() as store:
        known = ranks.first(lambda: dict(store.execute("SELECT key, value FROM outputs") if store else ()))
        if missing := list({name(item): item for item in items if name(item) not in known}.values()):
            for item, result in track(ranks.map(work, missing), "Asking the teacher", len(missing)):
                known[name(item)] = json.dumps(result)
                if store and result is not None:
                    store.execute("REPLACE INTO outputs VALUES (?, ?)", (name(item), known[name(item)]))
    return [json.loads(known[name(item)]) for item in items]


def label(model: SteerMoE, clips: Sequence[Clip], recipe: Recipe, cache: Path) -> list[Clip]:
    """Give every clip its target text and its language, from the stock encoder where the row has none."""
    data = recipe.data
    needs_language = any(
        stage.losses.head or stage.losses.window or stage.losses.language for stage in recipe.active_stages.values()
    )
    noisy = any(stage.context and stage.context.noisy for stage in recipe.active_stages.values())
    weights = start_weights(recipe) if data.teacher == "start" else None
    clips = [
        replace(clip, text="") if data.sounds and clip.text is None and clip.row.answer else clip for clip in clips
    ]
    if data.targets == "teacher":
        clips = [replace(clip, text=None) if clip.text else clip for clip in clips]
    if data.lowercase:
        clips = [replace(clip, text=clip.text and clip.text.lower()) for clip in clips]
    restyles = data.restyle and not data.lowercase

    def needs_teacher(clip: Clip) -> bool:
        if not clip.text or not model.has_decoder:
            return clip.text is None
        return (
            (restyles and is_bare(clip.text))
            or (needs_language and clip.language is None)
            or (noisy and bool(clip.row.session))
        )

    def listen(turns: list[Turn]) -> list[tuple[str | None, str | None]]:
        found = transcribe_alone(model, turns, beam=1, stock=not weights)
        return [(None if best.runaway else best.text, language) for language, (best, *_) in found]

    def transcribe(missing: Sequence[Clip]) -> Iterable[tuple[Clip, Any]]:
        missing = sorted(missing, key=lambda clip: clip.seconds)  # transcripts of like length end together
        turns = read_turns(missing, model.encoder.window, recipe.run.workers)
        for clip, result in zip(missing, map_turns(model, listen, turns, stock=not weights), strict=True):
            if isinstance(result, SteerMoEError):
                log.error("%s", result)
            yield clip, None if isinstance(result, SteerMoEError) else result

    def key(clip: Clip) -> list[Any]:
        led = [shape.lead] if clip.seconds < PADDED_BELOW else []
        return [teacher, clip_key(clip), clip.row.language, *led]

    shape = model.config.architecture
    teacher = shape.encoder.model_dump()
    if weights:
        teacher |= {"steering": hashlib.sha256(weights.read_bytes()).hexdigest(), "tail": shape.tail}
    asked = [clip for clip in clips if needs_teacher(clip)]
    if asked and not model.has_decoder:
        raise SteerMoEError(f"{asked[0].row.id}: has no `text`, and {teacher['id']} has no decoder to write one")
    heard = iter(cached(model.placement.ranks, cache, asked, key, transcribe))
    labelled = []
    for clip in clips:
        if needs_teacher(clip):
            if (result := next(heard)) is None:  # it was trusted unread, and is broken
                continue
            text, language = result
            clip = replace(clip, heard=text)
            if clip.text is not None:
                bare = restyles and is_bare(clip.text)
                text = restyle(clip.text, text or "", language) if bare else clip.text
            clip = replace(clip, text=text, language=language)
        if clip.text is None:
            log.warning("left out %s: it has no text, and the teacher looped on it", clip.row.id)
        else:
            labelled.append(clip)
    return labelled


def clip_key(clip: Clip) -> str | list[Any]:
    """The digest of its samples, or what stands for them in a clip that was not read."""
    if clip.digest:
        return clip.digest
    row = clip.row
    with naming(row.audio):
        path = Path(row.audio).resolve()
        return [str(path), path.stat().st_mtime_ns, row.start, row.duration, row.channel]


def distill(model: SteerMoE, clips: Sequence[Clip], recipe: Recipe, cache: Path) -> list[Clip]:
    """Give every whole clip of speech a question, with the answer that the LLM gives to its text."""
    choose = random.Random(recipe.seed)
    questions = {
        index: _fill(choose.choice(recipe.data.questions), clip.text, choose)
        for index, clip in enumerate(clips)
        if clip.text and not clip.cropped
    }
    texts = [about(clips[index].text or "", question) for index, question in questions.items()]

    def ask(missing: Sequence[str]) -> Iterable[tuple[str, Any]]:
        prompts = [model.llm.chat.prompt(text) for text in missing]
        sizes = [len(prompt) + ANSWER_TOKENS for prompt in prompts]
        for batch in batch_by_size(sizes, BATCH_TOKENS * model.placement.batch_scale):
            budgets = [min(ANSWER_TOKENS, model.llm.max_tokens - len(prompts[index])) for index in batch]
            with torch.inference_mode():
                written = model.llm.write([prompts[index] for index in batch], budgets, stop_loops=False)
            for index, found in zip(batch, written, strict=True):
                yield missing[index], (found.text, not found.runaway)

    teacher = model.config.architecture.model_dump()["llm"]
    answers = dict(
        zip(questions, cached(model.placement.ranks, cache, texts, lambda text: [teacher, text], ask), strict=True)
    )
    return [
        replace(clip, distilled=Exchange(questions[index], *answers[index])) if index in answers else clip
        for index, clip in enumerate(clips)
    ]


def _fill(question: str, text: str, choose: random.Random) -> str:
    """Put one of the clip's longer words for `{word}`."""
    words = sorted(text.split(), key=len)
    return question.replace("{word}", choose.choice(words[len(words) * 2 // 3 :]).strip('.,;:!?"')[:12])
