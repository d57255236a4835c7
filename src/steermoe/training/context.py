"""Context for training examples, as imperfect as it will be in use."""

from collections.abc import Sequence
from dataclasses import replace

from numpy.random import Generator

from steermoe.data.manifest import Listed, Row, sessions
from steermoe.model.context import FUTURE_TURNS, PAST_TURNS, Context, Neighbour
from steermoe.training.corpus import Clip
from steermoe.training.recipe import Neighbours

MOST_MASKED = 0.25  # of a side's characters
MOST_SPANS = 3

Sides = tuple[tuple[Clip, ...], tuple[Clip, ...]]


def neighbours(clips: Sequence[Clip]) -> dict[int, Sides]:
    """By index, for the clips that have any: those before and after it in its session, or those that it lists."""
    around = {}
    for session in sessions([clip.row for clip in clips]):
        own = tuple(clips[index] for index in session)
        for place, index in enumerate(session):
            row = clips[index].row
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


def draw_context(
    clip: Clip, past: Sequence[Clip], future: Sequence[Clip], settings: Neighbours, voiced: float, random: Generator
) -> tuple[Context, list[Clip]]:
    """A context with windows of random lengths, and the clips of those of its turns that come as audio."""
    if random.random() >= settings.share:
        return Context(), []
    noisy, voices = random.random() < settings.noisy, {}

    def side(clips: Sequence[Clip], name: str) -> tuple[Neighbour, ...]:
        texts = [(other.heard if noisy else None) or other.text or "" for other in clips]
        texts = mask_characters(texts, random) if random.random() < settings.masked else texts
        voices.update(
            {f"{name}{i}": other for i, other in enumerate(clips) if other.row.audio and random.random() < voiced}
        )
        return tuple(
            Neighbour(text, other.row.speaker, f"{name}{i}")
            for i, (other, text) in enumerate(zip(clips, texts, strict=True))
        )

    before = side(past[-int(random.integers(1, PAST_TURNS + 1)) :], "past")
    after = side(
        future[: int(random.integers(1, FUTURE_TURNS + 1)) * (random.random() >= settings.no_future)], "future"
    )
    context = Context(before, after, speaker=clip.row.speaker).within("both")
    past_turns, future_turns = (
        tuple(replace(t, text="") if t.id in voices else t for t in turns) for turns in (context.past, context.future)
    )
    return replace(context, past=past_turns, future=future_turns), [
        voices[t.id] for t in context.turns if t.id in voices
    ]
