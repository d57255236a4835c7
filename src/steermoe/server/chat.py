"""POST /v1/chat/completions"""

import time
import uuid
from collections.abc import AsyncIterator, Sequence
from io import BytesIO
from typing import Annotated, Literal

import torch
from fastapi import Request, Response
from fastapi.responses import JSONResponse
from pydantic import Base64Bytes, BeforeValidator, Field
from torch import Tensor

from steermoe.chat import FRAME_TOKENS, answering, audio_tokens, listener, no_speech, passages, prompt_limit
from steermoe.errors import SteerMoEError
from steermoe.models.llm.prompts import Message, Prompt, about
from steermoe.models.search import Hypothesis, Sampling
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


class Lines(Fields):
    """Not in OpenAI's contract: a recording that has been transcribed already."""

    type: Literal["transcript"]
    transcript: list[Line] = Field(max_length=20_000)


Part = Annotated[Text | Audio | Lines, Field(discriminator="type")]


class Said(Fields):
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
    messages: list[Said] = Field(min_length=1, max_length=1000)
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


async def _hear(request: Request, part: Audio | Lines) -> tuple[list[Segment], Tensor | None]:
    """Its words; and its audio tokens, if it is one clip that the LLM can hear."""
    if isinstance(part, Lines):
        return [Segment(0, 0, line.text, None, speaker=line.speaker) for line in part.transcript], None
    engine: Engine = request.app.state.engine
    recording, _ = await uploaded(request, "input_audio", BytesIO(part.input_audio.data))
    said, clip = [], None
    async for turn, segment in engine.recognize(recording, engine.options):
        said.append(segment)
        clip = turn if turn.id == recording.row.id else None
    hearer = await engine.call(lambda: listener(engine.model, said)) if clip else None
    if hearer is None and not any(segment.text for segment in said):
        raise no_speech("input_audio")
    return said, (await engine.call(lambda: audio_tokens(hearer, [(clip, said)])[0]) if hearer and clip else None)


async def _prompt(request: Request, messages: Sequence[Said]) -> Prompt:
    """Every recording gives its words, in equal shares of the room. The last also gives its audio tokens."""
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
    if engine.model.config.architecture.llm is None:
        raise SteerMoEError("this model has no LLM, so it only transcribes")
    heard = [(index, *await _hear(request, part)) for index, part in parts]

    def build() -> Prompt:
        model, texts = engine.model, [said.text for said in messages]
        roles = ["system" if said.role == "developer" else said.role for said in messages]
        audio = {index: tokens for index, _, tokens in heard[-1:]}

        def dialogue() -> Prompt:
            return model.llm.chat.dialogue([*map(Message, roles, texts, map(audio.get, range(len(texts))))])

        room = (prompt_limit(model) - len(dialogue()) - FRAME_TOKENS) // max(1, len(heard))
        for index, said, _ in reversed(heard):
            texts[index] = about(passages(model, said, messages[-1].text, room), texts[index])
        return dialogue()

    return await engine.call(build)


def _usage(prompt: Prompt, answer: Hypothesis) -> Event:
    written = answer.length - answer.runaway
    audio = {"audio_tokens": 0 if prompt.audio is None else len(prompt.audio)}
    counts = {"prompt_tokens": len(prompt), "completion_tokens": written, "total_tokens": len(prompt) + written}
    return counts | {"prompt_tokens_details": audio}


async def _chunks(request: Request, asked: Completion) -> AsyncIterator[Event]:
    """Those of a stream, without their envelope. The last holds the usage."""
    engine: Engine = request.app.state.engine
    prompt, random = await _prompt(request, asked.messages), torch.Generator()
    random.manual_seed(random.seed() if asked.seed is None else asked.seed)
    most, role = asked.max_completion_tokens or asked.max_tokens or ANSWER_TOKENS, {"role": "assistant"}
    sampling = Sampling(asked.temperature, random, asked.top_p)
    async for piece, found in engine.steps(answering(engine.model, prompt, most, sampling, asked.stop)):
        if piece or role:
            yield {"choices": [{"index": 0, "delta": {**role, "content": piece}, "finish_reason": None}]}
        role = {}
        if found:
            yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "length" if found.runaway else "stop"}]}
            yield {"choices": [], "usage": _usage(prompt, found)}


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
