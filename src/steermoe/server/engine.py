"""The one thread that runs the models. Requests take turns on it, and share its batches."""

import asyncio
import time
import traceback
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from steermoe.chat.dialogue import Said, reply
from steermoe.chat.local import LocalWriter
from steermoe.chat.writers import Piece, Settings, Writer
from steermoe.decoding.segments import Decoded
from steermoe.decoding.turns import End, Turn, batch_seconds, turn_size
from steermoe.models.llm.context import Neighbour
from steermoe.models.model import SteerMoE
from steermoe.options import DecodeOptions, Limits
from steermoe.recordings import Reader, Recording
from steermoe.session import Session, advance, with_defaults
from steermoe.transcripts.results import Loss, Segment

R = TypeVar("R")
Work = Callable[[list[Any]], Sequence[Any]]

SHARE = 0.25  # of a batch, that one request may have waiting; so a long upload holds others up for no longer
SLICE = (0.05, 2.0)  # seconds for which an answer is written at a stretch


@dataclass(frozen=True)
class _Call:
    work: Work
    items: Sequence[Any]
    result: asyncio.Future[list[Any]]


class Engine:
    def __init__(self, model: SteerMoE, writer: Writer, options: DecodeOptions, limits: Limits) -> None:
        self.writer = writer
        if isinstance(writer, LocalWriter):
            writer.run = self._write
        self.model, self.options, self.limits = model, with_defaults(model, options), limits
        self._readers = ThreadPoolExecutor(limits.requests, "audio")  # one each, as reading may take minutes
        self._thread = ThreadPoolExecutor(1, "models")
        self._waiting: deque[_Call] = deque()
        self._runner: asyncio.Task[None] | None = None
        self._last = 0.0  # seconds that the last batch took

    async def submit(self, work: Work, items: Sequence[Any]) -> list[Any]:
        """`work`'s result for each item. Those of all who wait for the same work go through it together."""
        if not items:
            return []
        call = _Call(work, items, asyncio.get_running_loop().create_future())
        self._waiting.append(call)
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run())
        return await call.result

    async def _run(self) -> None:
        while self._waiting:
            work = self._waiting[0].work
            calls = [call for call in self._waiting if call.work == work]
            self._waiting = deque(call for call in self._waiting if call.work != work)
            if not await self._attempt(calls):  # so that only the request at fault fails
                for call in calls:
                    await self._attempt([call])

    async def _attempt(self, calls: Sequence[_Call]) -> bool:
        if not (calls := [call for call in calls if not call.result.cancelled()]):
            return True
        items, began = [item for call in calls for item in call.items], time.monotonic()
        try:
            results = iter(await asyncio.wrap_future(self._thread.submit(calls[0].work, items)))
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they may hold the tensors that filled the memory
            if len(calls) == 1 and not calls[0].result.cancelled():
                calls[0].result.set_exception(error)
            return len(calls) == 1
        if calls[0].work is advance:
            self._last = time.monotonic() - began
        for call in calls:
            own = list(islice(results, len(call.items)))
            if not call.result.cancelled():
                call.result.set_result(own)
        return True

    async def call(self, function: Callable[[], R]) -> R:
        """Run `function` on the models' thread."""
        return (await self.submit(lambda _: [function()], [None]))[0]

    async def read(self, function: Callable[[], R]) -> R:
        """Run `function`, which reads audio or waits, on a thread of its own."""
        return await asyncio.wrap_future(self._readers.submit(function))

    def _write(self, steps: Iterator[None]) -> None:
        """For a reader's thread: some steps of an answer. Beside batches they last about as long as one of those."""

        def some() -> None:
            batches = any(call.work is advance for call in list(self._waiting))
            until = time.monotonic() + (min(self._last, SLICE[1]) if batches else SLICE[0])
            for _ in steps:
                if time.monotonic() > until:
                    break

        asyncio.run_coroutine_threadsafe(self.call(some), self._loop).result()

    async def reply(self, dialogue: Sequence[Said], settings: Settings) -> AsyncIterator[Piece]:
        self._loop = asyncio.get_running_loop()
        pieces = await self.read(lambda: reply(self.writer, dialogue, settings))
        while piece := await self.read(lambda: next(pieces, None)):
            yield piece

    def _turns(self, stream: Iterator[Turn | End]) -> tuple[list[Turn], End | None]:
        turns: list[Turn] = []
        for item in stream:
            if isinstance(item, End):
                return turns, item
            turns.append(item)
            if sum(turn_size(self.model.encoder, turn) for turn in turns) >= SHARE * batch_seconds(
                self.model.placement
            ):
                break
        return turns, None

    async def recognize(
        self,
        recording: Recording,
        options: DecodeOptions,
        before: Sequence[Neighbour] = (),
        lost: list[Loss] | None = None,
    ) -> AsyncIterator[tuple[Turn, Segment]]:
        """A recording's segments as they become final, each with its turn. Its audio is decoded in other threads.

        A damaged recording is an error, unless there is a list for what is `lost`.
        """
        # Checking a language may load a fallback's tokenizer, so even this is kept off the event loop.
        reader, session = await self.read(
            lambda: (Reader(self.model, options, salvage=lost is not None), Session(self.model, options, before))
        )
        stream, end = reader.stream([recording]), None
        while end is None:
            turns, end = await self.read(lambda: self._turns(stream))
            if end and end.error:
                raise end.error
            session.push(turns)
            if end:
                session.close()
            if end and lost is not None:
                lost += end.lost
            (events,) = await self.submit(advance, [session])
            for event in events:
                if isinstance(event, Decoded):
                    yield event.turn.item.turn, event.segment
