"""POST /v1/chat/completions"""

import time
import uuid
from collections.abc import AsyncIterator, Sequence
from io import BytesIO
from typing import Annotated, Literal

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from pydantic import Base64Bytes, BeforeValidator, Field

from steermoe.chat.dialogue import Said
from steermoe.chat.hearing import Heard, Recognised, hear
from steermoe.chat.writers import Ending, Settings
from steermoe.errors import SteerMoEError
from steermoe.server.engine import Engine
from steermoe.server.protocol import (
    MODEL,
    Event,
    Fields,
    ModelName,
    Refusal,
    event_stream,
    only,
    uploaded,
    while_connected,
)
from steermoe.transcripts.results import Segment

ANSWER_TOKENS = 1024
MOST_CHARACTERS = 200_000  # of text; more is refused before it is tokenised
MOST_TRANSCRIBED = 500_000  # characters: about nine hours
MOST_RECORDINGS = 8


class Text(Fields):
    type: Literal["text"]
    text: str


class InputAudio(Fields):
    data: Base64Bytes
    format: str = ""  # it is read from the content


class Audio(Fields):
    type: Literal["input_audio"]
    input_audio: InputAudio


class Line(Fields):
    text: str = Field(max_length=5000)
    speaker: str | None = Field(default=None, max_length=100)
    start: float = Field(default=0, ge=0)


class Lines(Fields):
    """Not in OpenAI's contract: a recording that has been transcribed already."""

    type: Literal["transcript"]
    transcript: list[Line] = Field(max_length=20_000)


Part = Annotated[Text | Audio | Lines, Field(discriminator="type")]


class Message(Fields):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[
        list[Part],
        BeforeValidator(lambda given: [{"type": "text", "text": given}] if isinstance(given, str) else given),
    ]
    name: str = Field(default="", max_length=100)
    annotations: Annotated[list[object], only([])] = []  # clients send a reply back as they got it
    tool_calls: Annotated[list[object], only([])] = []

    @property
    def text(self) -> str:
        said = "\n".join(part.text for part in self.content if isinstance(part, Text))
        return f"{self.name}: {said}" if self.name else said


class StreamOptions(Fields):
    include_usage: bool = False
    include_obfuscation: Annotated[bool, only(False)] = False


class Completion(Fields):
    model: ModelName = MODEL
    messages: list[Message] = Field(min_length=1, max_length=1000)
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float = Field(default=0, ge=0, le=2)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**63)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Annotated[int, only(1)] = 1
    top_p: float = Field(default=1, ge=0, le=1)
    frequency_penalty: Annotated[float, only(0)] = 0
    presence_penalty: Annotated[float, only(0)] = 0
    modalities: Annotated[list[str], only(["text"])] = ["text"]
    store: Annotated[bool, only(False)] = False
    logprobs: Annotated[bool, only(False)] = False
    stop: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=200)]],
        Field(max_length=16),
        BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    ] = []
    tools: Annotated[object, only([])] = []
    response_format: Annotated[object, only({"type": "text"})] = {"type": "text"}
    # These ask for nothing.
    user: str = ""
    metadata: dict[str, str] = {}


async def _hear(request: Request, part: Audio | Lines) -> Heard:
    if isinstance(part, Lines):
        return Heard([Segment(own.start, own.start, own.text, None, speaker=own.speaker) for own in part.transcript])
    engine: Engine = request.app.state.engine
    recording, _ = await uploaded(request, "input_audio", BytesIO(part.input_audio.data))
    said, clip = [], None
    async for turn, segment in engine.recognize(recording, engine.options):
        said.append(segment)
        clip = turn if turn.id == recording.row.id else None
    (heard,) = await engine.call(
        lambda: hear(engine.model, [Recognised("input_audio", said, clip)], not engine.writer.hears)
    )
    if isinstance(heard, SteerMoEError):
        raise heard
    return heard


async def _dialogue(request: Request, messages: Sequence[Message]) -> list[Said]:
    engine: Engine = request.app.state.engine
    parts = [
        (index, part) for index, said in enumerate(messages) for part in said.content if not isinstance(part, Text)
    ]
    if len(parts) > MOST_RECORDINGS or sum(len(said.text) for said in messages) > MOST_CHARACTERS:
        raise Refusal(
            400, f"messages: at most {MOST_RECORDINGS} recordings and {MOST_CHARACTERS:,} characters", "messages"
        )
    if (
        sum(len(line.text) for _, part in parts if isinstance(part, Lines) for line in part.transcript)
        > MOST_TRANSCRIBED
    ):
        raise Refusal(400, f"messages: at most {MOST_TRANSCRIBED:,} characters of transcripts", "messages")
    if any(messages[index].role != "user" for index, _ in parts):
        raise Refusal(400, "messages: only a user's message may have audio", "messages")
    if engine.writer.hears and engine.model.config.architecture.llm is None:
        raise SteerMoEError("this model has no LLM, so it only transcribes")
    heard = [(index, await _hear(request, part)) for index, part in parts]
    return [
        Said(said.role.replace("developer", "system"), said.text, [own for place, own in heard if place == index])
        for index, said in enumerate(messages)
    ]


def _usage(ending: Ending) -> Event:
    read, written = ending.prompt_tokens, ending.answer_tokens
    counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return counts | {"prompt_tokens_details": {"audio_tokens": ending.audio_tokens}}


async def _chunks(request: Request, asked: Completion) -> AsyncIterator[Event]:
    """Those of a stream, without their envelope. The last holds the usage."""
    engine: Engine = request.app.state.engine
    most, role = asked.max_completion_tokens or asked.max_tokens or ANSWER_TOKENS, {"role": "assistant"}
    settings = Settings(most, asked.temperature, asked.top_p, asked.seed, asked.stop)
    async for piece in engine.reply(await _dialogue(request, asked.messages), settings):
        if piece.text or role:
            yield {"choices": [{"index": 0, "delta": {**role, "content": piece.text}, "finish_reason": None}]}
        role = {}
        if piece.ending:
            reason = "length" if piece.ending.cut_off else "stop"
            yield {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
            yield {"choices": [], "usage": _usage(piece.ending)}


async def completions(request: Request) -> Response:
    asked = Completion.model_validate_json(await request.body())
    if "stream_options" in asked.model_fields_set and not asked.stream:
        raise Refusal(400, "stream_options: needs stream", "stream_options", "invalid_value")
    envelope = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": MODEL}
    chunks = _chunks(request, asked)
    if asked.stream:
        envelope["object"] = "chat.completion.chunk"
        wanted = (envelope | chunk async for chunk in chunks if chunk["choices"] or asked.stream_options.include_usage)
        return await event_stream(request, wanted)

    async def whole() -> Event:
        *pieces, ending, usage = [chunk async for chunk in chunks]
        message = {"role": "assistant", "content": "".join(piece["choices"][0]["delta"]["content"] for piece in pieces)}
        choice = {"index": 0, "message": message, "finish_reason": ending["choices"][0]["finish_reason"]}
        return envelope | usage | {"object": "chat.completion", "choices": [choice]}

    return JSONResponse(await while_connected(request, whole()))
