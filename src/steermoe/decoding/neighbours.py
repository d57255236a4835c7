"""Which turns a turn may read: a window that slides over each conversation."""

import copy
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, Protocol, Self, TypeVar

from steermoe.decoding.turns import End, Turn
from steermoe.models.llm.context import EARLIER_TURNS, FUTURE_TURNS, PAST_TURNS, Context, Neighbour
from steermoe.options import Sides


class Step(Protocol):
    """A turn after some step of decoding."""

    @property
    def turn(self) -> Turn: ...

    def as_neighbour(self) -> Neighbour: ...


T = TypeVar("T", bound=Step)


@dataclass(frozen=True)
class InContext(Generic[T]):
    item: T
    context: Context


class Window(Generic[T]):
    """Holds each turn back until its later neighbours have come as far as it has. All comes out in order."""

    def __init__(self, sides: Sides, keywords: Sequence[str] = (), before: Sequence[Neighbour] = ()) -> None:
        """`before` is what was said before the first turn."""
        self.sides, self.keywords = sides, tuple(keywords)
        self._past = deque(before, PAST_TURNS)
        self._earlier: deque[Mapping[str, float]] = deque(maxlen=EARLIER_TURNS)
        self._waiting: deque[T | End] = deque()
        self._last: Turn | None = None

    def add(self, item: T | End) -> list[InContext[T] | End]:
        """Returns whatever is ready now."""
        ready: list[InContext[T] | End] = []
        if not isinstance(item, End):
            if self._last and (item.turn.session is None or item.turn.session != self._last.session):
                ready = self.flush()
            self._last = item.turn
        self._waiting.append(item)
        wanted = FUTURE_TURNS if self.sides == "both" else 0
        while self._waiting and (isinstance(self._waiting[0], End) or len(self._turns()) > wanted):
            ready.append(self._pop())
        return ready

    def flush(self) -> list[InContext[T] | End]:
        """End the conversation."""
        ready = [self._pop() for _ in range(len(self._waiting))]
        self._past.clear()
        self._earlier.clear()
        return ready

    def copy(self) -> Self:
        own = copy.copy(self)
        own._past, own._earlier, own._waiting = self._past.copy(), self._earlier.copy(), self._waiting.copy()
        return own

    def _turns(self) -> list[T]:
        return [item for item in self._waiting if not isinstance(item, End)]

    def _pop(self) -> InContext[T] | End:
        item = self._waiting.popleft()
        if isinstance(item, End):
            return item
        past, future = tuple(self._past), tuple(later.as_neighbour() for later in islice(self._turns(), FUTURE_TURNS))
        context = Context(past, future, self.keywords, item.turn.speaker, tuple(self._earlier))
        if item.turn.listed:
            past, future = (tuple(n for n in side if isinstance(n, Neighbour)) for side in item.turn.listed)
            context = Context(past, future, self.keywords, item.turn.speaker)
        if len(self._past) == PAST_TURNS:
            self._earlier.append(self._past[0].names or {})
        self._past.append(item.as_neighbour())
        return InContext(item, context.on(self.sides))
