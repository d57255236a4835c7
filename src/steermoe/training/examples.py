"""From clips to batches of examples. All of it follows from a seed, which is what makes a resume exact."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.errors import SteerMoEError
from steermoe.models.llm.context import Context
from steermoe.models.model import SteerMoE
from steermoe.runtime.batching import batch_by_size
from steermoe.text.languages import UNSPACED
from steermoe.training import augment
from steermoe.training.context import Sides, draw_context, draw_keywords, neighbours
from steermoe.training.corpus import Clip, Exchange
from steermoe.training.recipe import Augment, Data, Neighbours

POOL = 256  # examples that are sorted together: enough for little padding, few enough for mixed batches
NO_CONTEXT = Context()
SILENCE = -1  # drawn in place of a clip's index
SHORTEST_SECONDS = 3.0  # an example's prompt and teacher cost this much, however short it is

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """An example before its audio is read: clips with a pause before, between and after them."""

    clips: tuple[Clip, ...]
    pauses: tuple[float, ...]
    background: Clip | None
    seed: int
    past: tuple[Clip, ...] = ()
    future: tuple[Clip, ...] = ()
    stranger: tuple[Clip, Sides] | None = None  # a clip of another session with its neighbours, for negatives

    @property
    def seconds(self) -> float:
        return sum(clip.seconds for clip in self.clips) + sum(self.pauses)


@dataclass(frozen=True)
class Example:
    samples: Waveform
    text: str
    language: str | None
    asked: Exchange | None
    distilled: Exchange | None
    context: Context = NO_CONTEXT
    voices: Sequence[Waveform] = ()  # of the neighbours in `context` that have no text

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE


def _text(clips: Sequence[Clip]) -> str:
    space = "" if clips and clips[0].language in UNSPACED else " "
    return space.join(clip.text for clip in clips if clip.text)


def _kind(clip: Clip) -> tuple[object, ...]:
    """Clips of one kind may be joined."""
    return clip.language, bool(clip.text), clip.row.question, clip.row.answer


class Planner:
    def __init__(
        self,
        model: SteerMoE,
        clips: Sequence[Clip],
        changes: Augment,
        balance: float,
        answers: float | None = None,
        context: bool = False,
        fixed: bool = False,
    ) -> None:
        """If `fixed`, a clip gets the same changes in every epoch."""
        self.model, self.clips, self.changes, self.balance = model, clips, changes, balance
        self.answers, self.fixed = answers, fixed
        self.sounds = [clip for clip in clips if not clip.text and clip.row.answer]
        self.around = neighbours(clips) if context else {}
        self.with_neighbours = list(self.around)
        self.kinds = defaultdict(list)
        for clip in clips:
            if not clip.cropped:
                self.kinds[_kind(clip)].append(clip)

    def epoch(self, seed: Sequence[int], batch_seconds: float) -> Iterator[list[Plan]]:
        """Planned a pool at a time, so that memory does not grow with the corpus."""
        random = np.random.default_rng(seed)
        drawn = self._draw(random)
        order = random.permutation(np.append(drawn, np.full(round(self.changes.silence * len(drawn)), SILENCE)))
        for pool in np.array_split(order, math.ceil(len(order) / max(POOL, batch_seconds))):
            seeds = random.integers(2**63, size=len(pool)).tolist()
            plans = [self._plan(index, seed, random) for index, seed in zip(pool.tolist(), seeds, strict=True)]
            sizes = [max(self.model.encoder.padded_seconds(plan.seconds), SHORTEST_SECONDS) for plan in plans]
            batches = batch_by_size(sizes, batch_seconds)
            yield from ([plans[i] for i in batches[index]] for index in random.permutation(len(batches)))

    def _draw(self, random: Generator) -> NDArray[np.intp]:
        """About as many clips as there are, with rare languages repeated and common ones thinned."""
        counts = Counter(clip.language for clip in self.clips)
        weights = np.array([counts[clip.language] ** -self.balance for clip in self.clips], dtype=float)
        asked = np.array([clip.row.answer is not None for clip in self.clips])
        if self.answers is not None and asked.any() and not asked.all():
            weights[asked] *= self.answers / (1 - self.answers) * weights[~asked].sum() / weights[asked].sum()
        repeats = np.floor(weights / weights.mean() + random.random(len(weights))).astype(int)
        return np.repeat(np.arange(len(weights)), repeats)

    def _plan(self, drawn: int, seed: int, random: Generator) -> Plan:
        window = self.model.encoder.window
        if drawn == SILENCE:
            return Plan((), (math.exp(random.uniform(math.log(0.05), math.log(window))),), None, seed)
        if self.fixed:
            random = np.random.default_rng(drawn)
            seed = int(random.integers(2**63))
        clip = self.clips[drawn]
        clips, pauses = [clip], [0.0]
        if random.random() < self.changes.join and not clip.cropped:
            others, goal = self.kinds[_kind(clip)], min(window, random.uniform(clip.seconds, 1.3 * window))
            for index in random.integers(len(others), size=8):
                longer, pause = [*clips, others[index]], random.uniform(0.05, 0.8)
                seconds = sum(part.seconds for part in longer) + sum(pauses) + pause
                if seconds <= goal and (not self.model.has_decoder or self.model.decoder.fits(_text(longer))):
                    clips, pauses = longer, [*pauses, pause]
        pauses.append(0.0)
        if random.random() < self.changes.pause:
            room = window - sum(part.seconds for part in clips) - sum(pauses)
            quiet, before = min(room, random.lognormal(-0.3, 1.2)), random.random()
            pauses[0], pauses[-1] = quiet * before, quiet * (1 - before)
        background = None
        if clip.text and self.sounds and random.random() < 0.3:
            background = self.sounds[random.integers(len(self.sounds))]
        past, future = self.around.get(drawn, ((), ())) if len(clips) == 1 else ((), ())
        return Plan(tuple(clips), tuple(pauses), background, seed, past, future, self._stranger(clip, seed))

    def _stranger(self, clip: Clip, seed: int) -> tuple[Clip, Sides] | None:
        if not self.around:
            return None
        index = self.with_neighbours[seed % len(self.around)]
        is_own = self.clips[index] is clip or (clip.row.session and self.clips[index].row.session == clip.row.session)
        return None if is_own else (self.clips[index], self.around[index])


@dataclass(frozen=True)
class Renderer:
    """Reads and augments a batch; it holds no model, so that workers can run it."""

    changes: Augment
    data: Data
    window: float
    neighbours: Neighbours | None = None
    voiced: float = 0.0  # the share of neighbours that come as audio
    languages: tuple[str, ...] = ()  # where these steer, an example without a language gets one of them

    def __call__(self, plans: Sequence[Plan]) -> list[Example]:
        examples = []
        for plan in plans:
            try:
                example = self._render(plan, np.random.default_rng(plan.seed))
                if self.languages and not example.language:
                    example = replace(example, language=self.languages[plan.seed % len(self.languages)])
                examples.append(example)
            except SteerMoEError as error:  # a clip that was trusted unread, or has gone since
                log.error("skipped %s", error)
        return examples

    def _render(self, plan: Plan, random: Generator) -> Example:
        if not plan.clips:
            return Example(_nothing(plan.seconds, random), "", None, None, None)
        first, asked = plan.clips[0], None
        if first.row.question and first.row.answer:
            wordings = [first.row.question, *self.data.wordings.get(first.row.question, [])]
            asked = Exchange(wordings[random.integers(len(wordings))], first.row.answer)
        distilled = first.distilled if len(plan.clips) == 1 else None
        example = Example(self._samples(plan, random), _text(plan.clips), first.language, asked, distilled)
        if self.neighbours is None:
            return example
        is_wrong, has_keywords = random.spawn(1)[0].random(2) < (self.neighbours.wrong, self.neighbours.keywords)
        past, future = plan.stranger[1] if plan.stranger and is_wrong else (plan.past, plan.future)
        context, voices = draw_context(first, past, future, self.neighbours, self.voiced, random)
        if plan.stranger and has_keywords:
            context = replace(context, keywords=draw_keywords(first, plan.stranger[0], random))
        return replace(example, context=context, voices=[clip.row.read(self.window) for clip in voices])

    def _samples(self, plan: Plan, random: Generator) -> Waveform:
        def chance(share: float) -> bool:
            return random.random() < share

        changes, speech = self.changes, bool(plan.clips[0].text)
        parts = [np.zeros(int(plan.pauses[0] * SAMPLE_RATE), np.float32)]
        for clip, pause in zip(plan.clips, plan.pauses[1:], strict=True):
            part = clip.row.read(self.window)
            part = augment.excerpt(part, random) if not speech and chance(changes.excerpt) else part
            parts += [part, np.zeros(int(pause * SAMPLE_RATE), np.float32)]
        samples = np.concatenate(parts)[: int(self.window * SAMPLE_RATE)]  # a trusted duration may be a little short
        if chance(changes.speed):
            slowest = max(0.85, (len(samples) + 1) / (self.window * SAMPLE_RATE))
            samples = augment.speed(samples, random.uniform(slowest, 1.2))
        if chance(changes.reverb):
            samples = augment.reverb(samples, random)
        if chance(changes.noise):
            noise = plan.background.row.read(self.window) if plan.background else augment.hiss(len(samples), random)
            # Loud hiss would turn any sound into rain.
            samples = augment.mix(samples, noise, random.uniform(3, 30) if speech else random.uniform(15, 45))
        if chance(changes.telephone):
            samples = augment.telephone(samples, random)
        if chance(changes.gain):
            samples = augment.gain(samples, random.uniform(-35, 10))
        return samples


def _nothing(seconds: float, random: Generator) -> Waveform:
    length = int(seconds * SAMPLE_RATE)
    sources: list[Callable[[int, Generator], Waveform]] = [augment.hiss, augment.hum]
    samples = np.zeros(length, np.float32)
    for source in sources:
        if random.random() < 0.55:
            samples += augment.gain(source(length, random), random.uniform(-70, -6))
    return samples
