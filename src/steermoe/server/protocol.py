"""What the endpoints share of OpenAI's contract: errors, strict fields and server-sent events."""

import asyncio
import io
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import suppress
from typing import Annotated, Any, BinaryIO, TypeVar, cast

import torch
from fastapi import Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from steermoe.audio.reading import TooLong
from steermoe.chat.writers import Unavailable
from steermoe.corpora.header import read_header
from steermoe.errors import SteerMoEError
from steermoe.manifest import Row
from steermoe.recordings import Recording
from steermoe.server.engine import Engine

R = TypeVar("R")
Event = dict[str, Any]

MODEL = "default"
# Many clients have one of these fixed.
ALIASES = (
    "whisper-1",
    "gpt-4o-transcribe",
    "gpt-4o-mini-transcribe",
    "gpt-4o-transcribe-diarize",
    "gpt-realtime-whisper",
)
TYPES = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
    500: "server_error",
    502: "server_error",
}

log = logging.getLogger(__name__)


class Refusal(Exception):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        self.status = status
        self.body = {
            "error": {
                "message": message,
                "type": TYPES.get(status, "invalid_request_error"),
                "param": param,
                "code": code,
            }
        }

    def response(self) -> JSONResponse:
        body = json.loads(json.dumps(self.body, ensure_ascii=False).encode(errors="replace"))
        return JSONResponse(body, self.status, {"Retry-After": "1"} if self.status == 429 else None)


def refusal(error: Exception) -> Refusal:
    """Whatever the input causes is a 4xx, since clients send the upload again after a 5xx."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        param, unknown = ".".join(map(str, problem["loc"])), problem["type"] == "extra_forbidden"
        cause = "is not supported" if unknown else problem["msg"].removeprefix("Value error, ")
        return Refusal(
            400,
            f"{param}: " * bool(param) + cause,
            param or None,
            "unsupported_parameter" if unknown else "invalid_value",
        )
    if isinstance(error, Unavailable):
        return Refusal(502, str(error), code="llm_unavailable")
    if isinstance(error, TooLong):
        return Refusal(413, str(error), code="audio_too_long")
    if isinstance(error, SteerMoEError | ClientDisconnect):
        return Refusal(400, str(error), code="invalid_value")
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, error.detail)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return Refusal(413, "the server has too little memory for this request", code="out_of_memory")
    log.error("a request failed", exc_info=error)
    return Refusal(500, "the server failed; its log has the cause")


def check_model(name: str) -> str:
    if name not in (MODEL, *ALIASES):
        raise Refusal(404, f"this server's model is named {MODEL!r}", "model", "model_not_found")
    return name


def joined_languages(language: str, languages: Sequence[str]) -> str | None:
    return ",".join(code for code in [language, *languages] if code not in ("", "auto")) or None


def only(*values: object) -> AfterValidator:
    """For a field that is supported at its neutral value alone."""

    def check(value: object) -> object:
        if value not in values:
            raise ValueError(f"only {json.dumps(values[0])} is supported")
        return value

    return AfterValidator(check)


class Fields(BaseModel):
    """Any other field is refused by name. A null is a field left out."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


ModelName = Annotated[str, AfterValidator(check_model)]


class _Upload(io.RawIOBase):
    """A file that ends at once when it is closed, so that the thread which decodes it stops quietly."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        with suppress(ValueError):
            return self.file.read(size)
        return b""

    def seek(self, offset: int, whence: int = 0) -> int:
        with suppress(ValueError):
            return self.file.seek(offset, whence)
        return 0


async def uploaded(request: Request, name: str, file: BinaryIO, track: int | None = None) -> tuple[Recording, float]:
    """With its length. A header that lies about that is found out as the audio is decoded."""
    engine: Engine = request.app.state.engine
    content, limit = cast(BinaryIO, _Upload(request.state.cleanup.enter_context(file))), engine.limits.hours * 3600
    if (seconds := (await engine.read(lambda: read_header(name, content, track, salvage=True))).seconds) > limit:
        raise TooLong(f"{name}: is longer than {limit:g} s")
    return Recording(Row.of(name), content, limit=limit), seconds


async def while_connected(request: Request, work: Awaitable[R]) -> R:
    """`work`'s result. It is cancelled if the client goes, whose body must have been read."""

    async def gone() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.ensure_future(work), asyncio.ensure_future(gone())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        watching.cancel()


async def event_stream(request: Request, events: AsyncIterator[Event]) -> StreamingResponse:
    """The first event is awaited here, so that bad input still gets its status. A later error is the last event."""
    first = await while_connected(request, anext(events))

    async def lines() -> AsyncIterator[str]:
        try:
            yield f"data: {json.dumps(first)}\n\n"
            async for event in events:
                yield f"data: {json.dumps(event)}\n\n"
            yield "data: [DONE]\n\n"
        except Exception as error:
            yield f"data: {json.dumps(refusal(error).body)}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream", headers={"Cache-Control": "no-cache"})
