"""From live turns to the conversation items of OpenAI's realtime protocol, and the events about them."""

import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import regex
from rapidfuzz.distance import Prefix

from steermoe.server.protocol import Event
from steermoe.server.realtime_fields import PARTIALS
from steermoe.transcripts.results import Transcript, Update

ABOUT = "conversation.item.input_audio_transcription"
REVISABLE = 256  # turns; far more than can wait for a revision


def new_id(kind: str) -> str:
    return f"{kind}_{uuid.uuid4().hex[:24]}"


def _agreed(before: str, now: str) -> str:
    """The words that two updates in a row begin with, which seldom change again. The last may be unfinished."""
    return regex.sub(r"\s*[^\s\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]*$", "", now[: Prefix.similarity(before, now)])


@dataclass(eq=False)
class Item:
    """One turn; or, without turn detection, all the turns up to a commit."""

    start: float
    id: str = field(default_factory=lambda: new_id("item"))
    end: float | None = None  # once it is committed
    updates: dict[int, Update | None] = field(default_factory=dict)  # the latest of each of its turns
    awaited: set[int] = field(default_factory=set)  # its turns that have ended and are not yet final
    seen: str = ""  # its text at the update before
    sent: str = ""  # in deltas

    @property
    def text(self) -> str:
        return Transcript("", tuple(part for own in self.updates.values() if own for part in own.segments)).text

    def event(self, kind: str, **fields: object) -> Event:
        return {"type": kind, "item_id": self.id, "content_index": 0, **fields}

    def delta(self, text: str) -> Iterator[Event]:
        """Deltas can only add, so there is none where the words that were sent have changed."""
        if text.startswith(self.sent) and text != self.sent:
            yield self.event(f"{ABOUT}.delta", delta=text[len(self.sent) :])
            self.sent = text

    def completed(self) -> Iterator[Event]:
        if self.end is not None and not self.awaited:
            yield from self.delta(self.text)
            usage = {"type": "duration", "seconds": round(self.end - self.start, 3)}
            yield self.event(f"{ABOUT}.completed", transcript=self.text, usage=usage)


class Items:
    def __init__(self) -> None:
        self.open: Item | None = None
        self._of_turn: dict[int, Item] = {}
        self._last: str | None = None

    def begin(self, turn: int | None, start: float, detecting: bool) -> Iterator[Event]:
        """See that an item is open, and that `turn` is in it."""
        if self.open is None:
            self.open = Item(start)
            if detecting:
                started = {"item_id": self.open.id, "audio_start_ms": round(1000 * start)}
                yield {"type": "input_audio_buffer.speech_started", **started}
        if turn is not None:
            self._of_turn[turn] = self.open
            self._of_turn.pop(turn - REVISABLE, None)

    def ended(self, turn: int, start: float, end: float, detecting: bool) -> Iterator[Event]:
        yield from self.begin(turn, start, detecting)
        item = self._of_turn[turn]
        item.awaited.add(turn)
        if detecting:
            yield {"type": "input_audio_buffer.speech_stopped", "item_id": item.id, "audio_end_ms": round(1000 * end)}
            yield from self.commit(end)

    def commit(self, end: float) -> Iterator[Event]:
        item, previous, self.open = self.open, {"previous_item_id": self._last}, None
        assert item is not None
        item.end, self._last = end, item.id
        yield {"type": "input_audio_buffer.committed", "item_id": item.id, **previous}
        message = {"id": item.id, "type": "message", "role": "user", "content": [{"type": "input_audio"}]}
        yield {"type": "conversation.item.added", "item": message, **previous}
        yield from item.completed()

    def clear(self) -> None:
        self._of_turn = {turn: item for turn, item in self._of_turn.items() if item is not self.open}
        self.open = None

    def note(self, update: Update, include: Collection[str]) -> Iterator[Event]:
        if (item := self._of_turn.get(update.turn)) is None:  # it was cleared
            return
        item.updates[update.turn] = update
        item.awaited.discard(update.turn)
        if item.end is None:
            yield from item.delta(_agreed(item.seen, item.text))
            item.seen = item.text
            if PARTIALS in include:
                yield item.event("steermoe.transcription.partial", transcript=item.text)
        elif update.kind == "final":
            yield from item.completed()
        elif not item.awaited:
            yield item.event("steermoe.transcription.revised", transcript=item.text)
