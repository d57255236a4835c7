"""POST /v1/audio/transcriptions, and /v1/audio/translations, which takes the same fields."""

import math
import zlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict, replace
from typing import Literal

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field
from starlette.datastructures import UploadFile

from steermoe.models.llm.context import Neighbour
from steermoe.options import MAX_KEYWORDS, MAX_SPEAKERS, DecodeOptions, Script
from steermoe.server.engine import Engine
from steermoe.server.guard import TRANSLATIONS
from steermoe.server.protocol import (
    Event,
    Fields,
    ModelName,
    Refusal,
    event_stream,
    joined_languages,
    uploaded,
    while_connected,
)
from steermoe.text.languages import language_name
from steermoe.transcripts.formats import FORMATS, TIMED
from steermoe.transcripts.results import Loss, Segment, Transcript, describe_losses, join_texts

LISTS = ("keywords", "languages", "timestamp_granularities", "include")
PLAIN = {"text": ("txt", "text/plain"), "srt": ("srt", "text/plain"), "vtt": ("vtt", "text/vtt")}


class Transcription(Fields):
    file: UploadFile
    model: ModelName = "default"
    language: str = ""
    languages: list[str] = []
    prompt: str = ""
    keywords: list[str] = []
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = []
    stream: bool = False
    temperature: float = Field(default=0, ge=0, le=1)  # a search has no use for it
    chunking_strategy: Literal["auto"] = "auto"
    # These are not in OpenAI's contract.
    include: list[Literal["subtitles"]] = []
    script: Script | None = None
    track: int | None = Field(default=None, ge=0)
    speaker_count: int | None = Field(default=None, ge=1, le=MAX_SPEAKERS)

    def options(self, served: DecodeOptions) -> DecodeOptions:
        diarized, verbose = self.response_format == "diarized_json", self.response_format == "verbose_json"
        conflicts = {
            "timestamp_granularities": (self.timestamp_granularities and not verbose, "response_format verbose_json"),
            "speaker_count": (self.speaker_count and not diarized, "response_format diarized_json"),
            "include": (self.include and not self.stream, "stream"),
            "stream": (self.stream and (verbose or self.response_format in TIMED), "json, text or diarized_json"),
        }
        for name, (wrong, need) in conflicts.items():
            if wrong:
                raise Refusal(400, f"{name}: needs {need}", name, "invalid_value")
        return replace(
            served,
            language=joined_languages(self.language, self.languages),
            context="past" if self.prompt and served.context == "none" else served.context,
            keywords=self.keywords,
            script=self.script,
            track=self.track,
            words=bool(self.response_format in TIMED or "word" in self.timestamp_granularities or self.include),
            speakers=self.speaker_count or diarized,
        )


def _timed(segment: Segment) -> Event:
    return {"start": segment.start, "end": segment.end, "first_pass": segment.first_pass, "runaway": segment.runaway}


def _streamed(segment: Segment, seconds: float) -> Event:
    return {"duration": seconds, "words": segment.words and [*map(asdict, segment.words)]}


def _diarized(index: int, segment: Segment) -> Event:
    said = {"speaker": segment.speaker, "text": segment.text}
    return {"type": "transcript.text.segment", "id": f"seg_{index}", **said, **_timed(segment)}


def _verbose(index: int, segment: Segment) -> Event:
    """Turns without speech are left out and the text is chosen whole, so two of the contract's fields stay empty."""
    text = segment.text.encode()
    measures = {
        "avg_logprob": math.log(max(segment.confidence, 1e-3)),
        "compression_ratio": len(text) / len(zlib.compress(text)),
    }
    fixed = {"no_speech_prob": 0.0, "tokens": [], "temperature": 0.0}
    return {
        "id": index,
        "seek": round(100 * segment.start),
        "text": segment.text,
        **_timed(segment),
        **measures,
        **fixed,
    }


def _damage(lost: Sequence[Loss]) -> Event:
    return {"lost": [*map(asdict, lost)], "warning": f"the file {describe_losses(lost)}"} if lost else {}


def _response(asked: Transcription, transcript: Transcript, seconds: float, task: str) -> Response:
    damage = _damage(transcript.lost)
    headers = {"Steermoe-Warning": damage["warning"]} if damage else None
    if asked.response_format in PLAIN:
        format, kind = PLAIN[asked.response_format]
        return Response(FORMATS[format](transcript), headers=headers, media_type=kind)  # type: ignore[index]
    body: Event = {"text": transcript.text, "usage": {"type": "duration", "seconds": seconds}, **damage}
    numbered, whole = list(enumerate(transcript.segments)), {"task": task, "duration": seconds}
    if asked.response_format == "diarized_json":
        body |= whole | {"segments": [_diarized(*pair) for pair in numbered]}
    if asked.response_format == "verbose_json":
        body |= whole | {
            "language": language_name(transcript.language or ""),
            "segments": [_verbose(*pair) for pair in numbered],
        }
    if "word" in asked.timestamp_granularities:
        words = (word for segment in transcript.segments for word in segment.words or ())
        body["words"] = [{"word": word.text.strip(), "start": word.start, "end": word.end} for word in words]
    return JSONResponse(body, headers=headers)


async def _events(
    asked: Transcription, segments: AsyncIterator[Segment], lost: Sequence[Loss], seconds: float
) -> AsyncIterator[Event]:
    found: list[Segment] = []
    async for segment in segments:
        before: Sequence[Segment] = found[-1:]
        delta = join_texts((part.text, part.language) for part in [*before, segment])[
            len(before[0].text) if before else 0 :
        ]
        ours = _timed(segment) | _streamed(segment, seconds)
        yield {"type": "transcript.text.delta", "delta": delta, "segment_id": f"seg_{len(found)}", **ours}
        if asked.response_format == "diarized_json":
            yield _diarized(len(found), segment) | ours
        found.append(segment)
    transcript = Transcript("", tuple(found))
    subtitles = {"subtitles": {format: FORMATS[format](transcript) for format in TIMED}} if asked.include else {}
    yield {"type": "transcript.text.done", "text": transcript.text, **subtitles, **_damage(lost)}


async def transcriptions(request: Request) -> Response:
    engine: Engine = request.app.state.engine
    form = await request.state.cleanup.enter_async_context(request.form(max_files=1, max_fields=MAX_KEYWORDS + 50))
    lists = {name: form.getlist(name) + form.getlist(f"{name}[]") for name in LISTS}
    asked = Transcription.model_validate(
        {key: form[key] for key in form if key.removesuffix("[]") not in LISTS} | lists
    )
    options = replace(asked.options(engine.options), translate=request.scope["path"] == TRANSLATIONS)
    recording, seconds = await uploaded(request, asked.file.filename or "file", asked.file.file, asked.track)
    lost: list[Loss] = []
    found = engine.recognize(recording, options, [Neighbour(asked.prompt)] if asked.prompt else [], lost)
    segments = (segment async for _, segment in found if segment.text)
    if asked.stream:
        return await event_stream(request, _events(asked, segments, lost, seconds))

    async def whole() -> Transcript:
        return Transcript("", tuple([segment async for segment in segments]), tuple(lost))

    task = "translate" if options.translate else "transcribe"
    return _response(asked, await while_connected(request, whole()), seconds, task)
