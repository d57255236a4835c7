"""What a client may send to /v1/realtime: the events of OpenAI's transcription sessions, and one of ours."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, TypeAdapter

from steermoe.audio.endpointing import Endpointing
from steermoe.audio.streams import RawDecoder
from steermoe.options import DecodeOptions
from steermoe.server.protocol import MODEL, Event, Fields, ModelName, joined_languages, only

CODECS = {"audio/pcm": "pcm_s16le", "audio/pcmu": "pcm_mulaw", "audio/pcma": "pcm_alaw"}
PARTIALS, REVISIONS = "steermoe.partials", "steermoe.revisions"


class Format(Fields):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = Field(default=None, ge=8000, le=192_000)

    def decoder(self) -> RawDecoder:
        return RawDecoder(CODECS[self.type], self.rate or (24_000 if self.type == "audio/pcm" else 8000))


class Transcription(Fields):
    model: ModelName = MODEL
    language: str = ""
    languages: list[str] = []
    prompt: str = ""
    keywords: list[str] = []

    def options(self, served: DecodeOptions) -> DecodeOptions:
        return replace(served, language=joined_languages(self.language, self.languages), keywords=self.keywords)


class TurnDetection(Fields):
    type: Literal["server_vad"] = "server_vad"
    threshold: float = Field(default=Endpointing.threshold, gt=0, lt=1)
    prefix_padding_ms: int = Field(default=round(1000 * Endpointing.lead), ge=0, le=5000)
    silence_duration_ms: int = Field(default=round(1000 * Endpointing.pause), ge=100, le=10_000)
    create_response: Annotated[bool, only(False)] = False
    interrupt_response: Annotated[bool, only(False)] = False

    @property
    def endpointing(self) -> Endpointing:
        return Endpointing(self.silence_duration_ms / 1000, self.threshold, self.prefix_padding_ms / 1000)


class Input(BaseModel):
    """Here a null is a value: it switches turn detection off."""

    model_config = ConfigDict(extra="forbid")
    format: Format = Format(rate=24_000)
    transcription: Transcription = Transcription()
    turn_detection: TurnDetection | None = TurnDetection()
    noise_reduction: Annotated[object, only(None)] = None


class Audio(Fields):
    input: Input = Input()


class Settings(Fields):
    type: Literal["transcription"] = "transcription"
    audio: Audio = Audio()
    include: list[Literal["steermoe.partials", "steermoe.revisions"]] = []

    def changed_by(self, other: "Settings") -> "Settings":
        """What an update does not name stays as it is."""
        given = other.audio.input
        merged = self.audio.input.model_copy(update={name: getattr(given, name) for name in given.model_fields_set})
        include = other.include if "include" in other.model_fields_set else self.include
        return Settings(audio=Audio(input=merged), include=include)

    def described(self, id: str) -> Event:
        return {"id": id, "object": "realtime.transcription_session", **self.model_dump()}


class Sent(Fields):
    event_id: str | None = Field(default=None, max_length=512)


class Change(Sent):
    type: Literal["session.update"]
    session: Settings


class Append(Sent):
    type: Literal["input_audio_buffer.append"]
    audio: Base64Bytes


class Command(Sent):
    type: Literal["input_audio_buffer.commit", "input_audio_buffer.clear", "steermoe.finish"]


CLIENT_EVENT: TypeAdapter[Any] = TypeAdapter(Annotated[Change | Append | Command, Field(discriminator="type")])
