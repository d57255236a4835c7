"""Which turns a turn may read: a window that slides over each session as first passes arrive."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic

from steermoe.decoding.turns import Heard, Other
from steermoe.models.llm.context import FUTURE_TURNS, PAST_TURNS, Context, Neighbour
from steermoe.options import Sides

UNSURE = 0.35  # a confidence below which a turn's words are more likely to mislead than to help


@dataclass(frozen=True)
class Placed:
    """A turn that is ready for its second pass."""

    heard: Heard
    context: Context


def as_neighbour(heard: Heard) -> Neighbour:
    best = heard.best
    text = "" if best.runaway or math.exp(best.score) < UNSURE else best.text
    audio, languages = (heard.audio, heard.languages) if best.text else (None, {})
    return Neighbour(text, heard.turn.speaker, heard.turn.id, math.exp(best.score), audio, languages)


class Window(Generic[Other]):
    """Holds each turn back until its later neighbours have had their first pass. All comes out in order."""

    def __init__(self, sides: Sides, keywords: Sequence[str] = (), before: Sequence[Neighbour] = ()) -> None:
        """`before` is what was said before the first turn."""
        self.sides, self.keywords = sides, tuple(keywords)
        self.past = deque(before, PAST_TURNS)
        self.waiting: deque[Heard | Other] = deque()
        self.last: Heard | None = None

    def add(self, item: Heard | Other) -> list[Placed | Other]:
        """Returns whatever is ready now."""
        ready: list[Placed | Other] = []
        if isinstance(item, Heard):
            if self.last and (item.turn.session is None or item.turn.session != self.last.turn.session):
                ready = self.close()
            self.last = item
        self.waiting.append(item)
        wanted = FUTURE_TURNS if self.sides == "both" else 0
        while self.waiting and (not isinstance(self.waiting[0], Heard) or len(self._heard()) > wanted):
            ready.append(self._pop())
        return ready

    def close(self) -> list[Placed | Other]:
        """End the session."""
        ready = [self._pop() for _ in range(len(self.waiting))]
        self.past.clear()
        return ready

    def _heard(self) -> list[Heard]:
        return [item for item in self.waiting if isinstance(item, Heard)]

    def _pop(self) -> Placed | Other:
        item = self.waiting.popleft()
        if not isinstance(item, Heard):
            return item
        context = item.listed or Context(tuple(self.past), tuple(map(as_neighbour, self._heard()[:FUTURE_TURNS])))
        self.past.append(as_neighbour(item))
        return Placed(item, replace(context.within(self.sides), keywords=self.keywords, speaker=item.turn.speaker))
