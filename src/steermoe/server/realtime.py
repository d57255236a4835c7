"""WS /v1/realtime?intent=transcription"""

import asyncio
import json
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import numpy as np
from fastapi import WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from steermoe.audio.endpointing import Endpointing
from steermoe.audio.reading import SAMPLE_RATE, TooLong, Waveform
from steermoe.audio.voice import Piece
from steermoe.errors import SteerMoEError
from steermoe.live import Live, finals, partials, revisions
from steermoe.models.llm.context import Neighbour
from steermoe.server import guard
from steermoe.server.engine import Engine
from steermoe.server.protocol import Event, Refusal, check_model, refusal
from steermoe.server.realtime_fields import CLIENT_EVENT, REVISIONS, Append, Change, Command, Sent, Settings
from steermoe.server.realtime_items import Items, new_id

SLICE = 10 * SAMPLE_RATE  # samples that a fast client gets decoded at once, before others have their turn
GATHERING = 0.002  # seconds for which a further message is awaited before the work begins


class Connection:
    """Its messages are handled one by one. While it decodes it reads none, which holds a fast client back."""

    def __init__(self, socket: WebSocket, live: Live) -> None:
        self.socket, self.live, self.engine = socket, live, socket.app.state.engine
        self.id, self.settings, self.items = new_id("sess"), Settings(), Items()
        self.decode = self.settings.audio.input.format.decoder()
        self.waiting: list[Waveform] = []
        self.committed = 0.0  # the time of the last commit
        self.finished = False

    @property
    def detecting(self) -> bool:
        return self.settings.audio.input.turn_detection is not None

    async def send(self, events: Iterable[Event]) -> None:
        for event in events:
            line = json.dumps({"event_id": new_id("event"), **event})
            await asyncio.wait_for(self.socket.send_text(line), guard.STALLED)

    async def run(self) -> None:
        await self.send([{"type": "session.created", "session": self.settings.described(self.id)}])
        coming = asyncio.ensure_future(self.socket.receive())
        try:
            while not self.finished:
                message = await asyncio.wait_for(coming, guard.STALLED)
                if message["type"] == "websocket.disconnect":
                    return
                coming = asyncio.ensure_future(self.socket.receive())
                await self.handle(message.get("text") or message.get("bytes") or "")
                await asyncio.wait([coming], timeout=GATHERING)
                if not coming.done() or sum(map(len, self.waiting)) >= SLICE:
                    await self.catch_up(behind=coming.done())
        finally:
            coming.cancel()

    async def handle(self, message: str | bytes) -> None:
        """A bad event gets an error, and changes nothing."""
        event = Sent()
        try:
            event = CLIENT_EVENT.validate_json(message)
            if isinstance(event, Append):
                self.waiting.append(await self.engine.read(lambda: self.decode(event.audio)))
            elif isinstance(event, Change):
                await self.change(self.settings.changed_by(event.session))
            elif isinstance(event, Command):
                await self.command(event.type)
        except TooLong:
            raise
        except (Refusal, SteerMoEError, ValidationError) as error:
            await self.send([{"type": "error", "error": refusal(error).body["error"] | {"event_id": event.event_id}}])

    async def change(self, settings: Settings) -> None:
        """The open turn ends here, and later ones do not get the earlier as context."""
        if settings != self.settings:
            await self.catch_up(behind=True)
            await self.engine.read(lambda: open_live(self.engine, settings, None))  # or it fails, with nothing changed
            await self.ended(await self.engine.read(self.live.close))
            await self.recognize(behind=True)
            self.live = await self.engine.read(lambda: open_live(self.engine, settings, self.live))
            self.settings, self.decode = settings, settings.audio.input.format.decoder()
        await self.send([{"type": "session.updated", "session": settings.described(self.id)}])

    async def command(self, kind: str) -> None:
        await self.catch_up(behind=True)
        if kind == "input_audio_buffer.clear":
            await self.engine.read(self.live.clear)
            self.items.clear()
            self.committed = self.live.now
            await self.send([{"type": "input_audio_buffer.cleared"}])
            return
        self.finished = kind == "steermoe.finish"
        if self.live.now == self.committed and not self.finished:
            raise Refusal(400, "there is no audio to commit", code="input_audio_buffer_commit_empty")
        pieces = await self.engine.read(self.live.close if self.finished else self.live.commit)
        await self.ended(pieces)
        if self.items.open or not (self.finished or (pieces and self.detecting)):
            await self.send([*self.items.begin(None, self.committed, False), *self.items.commit(self.live.now)])
        self.committed = self.live.now
        await self.recognize(behind=True)
        await self.send([{"type": "steermoe.finished"}] * self.finished)

    async def catch_up(self, behind: bool) -> None:
        waiting, self.waiting = np.concatenate([np.zeros(0, np.float32), *self.waiting]), []
        for start in range(0, len(waiting), SLICE):
            if self.live.now > (limit := self.engine.limits.hours * 3600):
                await self.ended(await self.engine.read(self.live.close))
                await self.recognize(behind=True)
                raise TooLong(f"the session is longer than {limit:g} s")
            await self.ended(await self.engine.read(partial(self.live.push, waiting[start : start + SLICE])))
            await self.recognize(behind or start + SLICE < len(waiting))

    async def ended(self, pieces: list[Piece]) -> None:
        for turn, piece in enumerate(pieces, self.live.turn - len(pieces)):
            await self.send(self.items.ended(turn, self.begun(piece.start), piece.end, self.detecting))
        if (since := self.live.speaking_since) is not None:
            await self.send(self.items.begin(self.live.turn, self.begun(since), self.detecting))

    def begun(self, speech: float) -> float:
        return speech if self.detecting else self.committed

    async def recognize(self, behind: bool) -> None:
        """Partial words are of no use while more audio is waiting."""
        live = self.live
        for work, due in ((finals, "has_finals"), (partials, "has_partial"), (revisions, "has_revisions")):
            if getattr(live, due) and not (behind and work is partials):
                for update in (await self.engine.submit(work, [live]))[0]:
                    await self.send(self.items.note(update, self.settings.include))


def open_live(engine: Engine, settings: Settings, after: Live | None) -> Live:
    wanted, detection = settings.audio.input.transcription, settings.audio.input.turn_detection
    return Live(
        engine.model,
        wanted.options(engine.options),
        revisions=REVISIONS in settings.include,
        endpointing=detection.endpointing if detection else Endpointing(),
        before=[Neighbour(wanted.prompt)] if wanted.prompt else [],
        after=after,
    )


async def realtime(socket: WebSocket) -> None:
    engine: Engine = socket.app.state.engine
    if socket.query_params.get("intent") != "transcription":
        raise Refusal(400, "intent: only transcription is supported", "intent", "invalid_value")
    check_model(socket.query_params.get("model", "default"))
    connection = Connection(socket, await engine.read(lambda: open_live(engine, Settings(), None)))
    await socket.accept("realtime" if "realtime" in socket.scope["subprotocols"] else None)
    with suppress(WebSocketDisconnect, TimeoutError, RuntimeError):  # the client has gone, or reads no more
        try:
            await connection.run()
        except WebSocketDisconnect:
            raise
        except Exception as error:
            stalled = Refusal(408, f"the client stalled for {guard.STALLED} s", code="request_timeout")
            body = (stalled if isinstance(error, TimeoutError) else refusal(error)).body
            await connection.send([{"type": "error", **body}])
        await socket.close()
