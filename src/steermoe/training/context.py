"""Context for training examples, as imperfect as it will be in use."""

from collections.abc import Sequence
from dataclasses import replace

import regex
import torch
from numpy.random import Generator

from steermoe.manifest import Listed, Row, sessions
from steermoe.models.llm.context import FUTURE_TURNS, PAST_TURNS, Context, Neighbour
from steermoe.training.corpus import Clip
from steermoe.training.recipe import Neighbours

MOST_MASKED = 0.25  # of a side's characters
MOST_SPANS = 3
OWN_KEYWORDS, OTHER_KEYWORDS = 1, 3
UNHEARD = torch.zeros(0)  # stands for audio tokens until the encoder has run

Sides = tuple[tuple[Clip, ...], tuple[Clip, ...]]


def neighbours(clips: Sequence[Clip]) -> dict[int, Sides]:
    """By index, for the clips that have any: those before and after it in its session, or those that it lists."""
    around = {}
    for session in sessions([clip.row for clip in clips]):
        # Two rows may be of one clip, and its own text must not be its context.
        distinct = {(clips[index].row.audio, clips[index].row.span): clips[index] for index in session}
        own, places = tuple(distinct.values()), {key: place for place, key in enumerate(distinct)}
        for index in session:
            row = clips[index].row
            place = places[row.audio, row.span]
            sides = own[max(0, place - PAST_TURNS) : place], own[place + 1 : place + 1 + FUTURE_TURNS]
            if row.lists_context:
                sides = _listed(row.context_history)[-PAST_TURNS:], _listed(row.context_future)[:FUTURE_TURNS]
            if any(sides):
                around[index] = sides
    return around


def _listed(turns: Sequence[Listed] | None) -> tuple[Clip, ...]:
    return tuple(Clip(Row(audio=t.audio or "", speaker=t.speaker), 0.0, None, t.text or "", None) for t in turns or ())


def mask_characters(texts: Sequence[str], random: Generator) -> list[str]:
    """Take up to a quarter of all the characters out, in one to three spans."""
    total, spans = sum(map(len, texts)), random.integers(1, MOST_SPANS + 1)
    length = int(random.uniform(0, MOST_MASKED) * total / spans)
    gone = {start + step for start in random.integers(total - length + 1, size=spans) for step in range(length)}
    places = iter(range(total))
    return ["".join(symbol for symbol in text if next(places) not in gone) for text in texts]


def draw_keywords(clip: Clip, other: Clip, random: Generator) -> tuple[str, ...]:
    """Its longest word, which is likely its rarest, among those of another clip."""

    def longest(text: str | None, count: int) -> list[str]:
        return sorted(dict.fromkeys(regex.findall(r"\p{L}{3,}", text or "")), key=len, reverse=True)[:count]

    words = [*dict.fromkeys(longest(clip.text, OWN_KEYWORDS) + longest(other.text, OTHER_KEYWORDS))]
    return tuple(words[index] for index in random.permutation(len(words)))


def draw_context(
    clip: Clip, past: Sequence[Clip], future: Sequence[Clip], settings: Neighbours, voiced: float, random: Generator
) -> tuple[Context, list[Clip]]:
    """A context with windows of random lengths, and the clips of those of its turns that come as audio."""
    if random.random() >= settings.share:
        return Context(), []
    noisy = random.random() < settings.noisy
    voices: dict[str | None, Clip] = {}

    def side(clips: Sequence[Clip], name: str) -> tuple[Neighbour, ...]:
        texts = [(other.heard if noisy else None) or other.text or "" for other in clips]
        texts = mask_characters(texts, random) if random.random() < settings.masked else texts
        turns = []
        for index, (other, text) in enumerate(zip(clips, texts, strict=True)):
            turn = Neighbour(text, other.row.speaker, f"{name} {index}")
            if other.row.audio and voiced and (not other.text or random.random() < voiced):
                voices[turn.id], turn = other, replace(turn, text="", audio=UNHEARD)
            turns.append(turn)
        return tuple(turns)

    before, after = int(random.integers(1, PAST_TURNS + 1)), int(random.integers(1, FUTURE_TURNS + 1))
    after *= random.random() >= settings.no_future
    context = Context(side(past[-before:], "past"), side(future[:after], "future"), (), clip.row.speaker).readable()
    return context, [voices[turn.id] for turn in context.turns if not turn.text]
