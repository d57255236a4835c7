"""What a model is made of, and what it was trained to do."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from steermoe.options import Decode, Sides

FORMAT = 4
PADDED_BELOW = 0.5  # seconds; a shorter clip gets the silence of `lead` before it

FAR_WORSE = 0.5  # the error rate by which a way to decode may trail a model's best, and still count as transcribing

Skill = Literal["draft", "write", "answer", "context"]
Evidence = Literal["text", "audio"]


class Settings(BaseModel):
    """A typed group of settings in which a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def later_key(default: Any, **limits: Any) -> Any:
    """A key that dumps leave out while it has its default, so that adding it changed no checkpoint's fingerprint."""
    return Field(default=default, exclude_if=lambda value: value == default, **limits)


class Base(Settings):
    """A frozen model: a hub id or a folder. A plain string stands for its `id`."""

    id: str
    revision: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_string(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value


class Attention(Settings):
    """The context encoder, and the gated cross-attention after `sites` layers of the LLM, counted from its last."""

    width: int = Field(default=128, ge=4, multiple_of=4)
    layers: int = Field(default=1, ge=0)
    sites: int = Field(default=3, ge=1)
    stride: int = Field(default=2, ge=1)  # layers from one site to the next
    audio: float = Field(default=0.0, ge=0, le=1)  # the share of neighbours that it trains on as audio, not text


class Architecture(Settings):
    encoder: Base
    llm: Base | None = None
    experts: int = Field(default=8, ge=0)
    lora: int | None = Field(default=None, ge=1)  # the rank of LoRA on the encoder
    llm_lora: int | None = Field(default=None, ge=1)  # and on the LLM, which is off for plain text
    attention: Attention | None = None  # with it, context comes in by cross-attention instead of the prompt
    audio_tokens: Literal["pooled", "compressed", "aligned"] = later_key("pooled")  # see models/projector.py
    cue: int = later_key(8, ge=0)  # trained tokens that ask for a transcript, after compressed or aligned ones
    pool: int = Field(default=4, ge=1)
    pooling: Literal["average", "max"] = "average"
    rank: int | None = Field(default=None, ge=1)
    window: bool = False  # pad every clip to the encoder's full window, as stock Whisper does
    tail: float = Field(default=0.0, ge=0)  # seconds of silence after a clip at true length
    lead: float = Field(default=0.0, ge=0, le=1)  # seconds of silence before a clip under PADDED_BELOW
    skip_silence: bool = later_key(False)  # when it transcribes, not in training; see audio/silence.py
    instruction: str = "Transcribe the audio."
    # With it, this many layers stay stock and give the language, which steers those above them.
    language_layer: int | None = later_key(None, ge=1)
    fallback: str | None = later_key(None)  # the model that gets the turns in languages that the decoder lacks

    @property
    def is_cascade(self) -> bool:
        """Whether the LLM's audio tokens carry the words of the first pass."""
        return self.audio_tokens == "aligned"

    @model_validator(mode="after")
    def _has_what_its_parts_need(self) -> Self:
        if (self.attention or self.llm_lora) and not self.llm:
            raise ValueError("attention and llm_lora are parts of an LLM, so give llm")
        if self.language_layer and (self.lora or not self.experts):
            raise ValueError(
                "language_layer chooses among experts, and needs stock layers below it: give experts, not lora"
            )
        return self


class Weights(Settings):
    """The weight of each feature of a hypothesis, beside its first-pass score, whose weight is 1.

    `train` fits them. The defaults are for a model that it has not fitted, such as a stock one.
    """

    llm: float = 0.0  # the LLM's log-probability of its text, with whatever context the turn has
    context: float = 0.0  # the same again, for a turn that has neighbours' words
    length: float = 0.0  # the LLM's tokens
    keywords: float = 3.0  # the decoder's tokens that spell keywords
    names: float = 0.0  # and those that spell the neighbours' names

    @property
    def needs_llm(self) -> bool:
        return bool(self.llm or self.context)

    def without_llm(self) -> Self:
        return self.model_copy(update={"llm": 0.0, "context": 0.0, "length": 0.0})


class Rescorer(Settings):
    """The weights for each kind of evidence that the LLM may get, and the kind that `joint` uses."""

    evidence: Evidence = "text"
    text: Weights = Weights()
    audio: Weights = Weights()
    margin: float = Field(default=6.0, ge=0)  # nats behind the best hypothesis, past which the LLM is not asked

    @property
    def weights(self) -> Weights:
        return self.text if self.evidence == "text" else self.audio


class ModelConfig(Settings):
    format: int = FORMAT
    architecture: Architecture
    skills: tuple[Skill, ...] = ()
    decode: Decode = "draft"
    context: Sides = "none"  # the default
    rescorer: Rescorer = Rescorer()
    languages: tuple[str, ...] = ()  # that its language identifier was fitted on
    sounds: tuple[str, ...] = later_key(())  # that its sound classifier names
    # Given where the steering has moved on since the projection was trained. Audio tokens then come
    # from a kept copy of the earlier steering, with the tail that it had.
    kept_tail: float | None = Field(default=None, ge=0)
    error_rates: dict[Decode, float] = {}  # of each way to decode, on the validation clips

    @property
    def modes(self) -> list[Decode]:
        """The ways to decode that it was trained for, less any that failed in validation where another did not."""
        best = min(self.error_rates.values(), default=1.0)
        return [mode for mode in self.trained_modes if best >= 1 or self.error_rates.get(mode, 0) <= best + FAR_WORSE]

    @property
    def trained_modes(self) -> list[Decode]:
        trained: dict[Decode, bool] = {
            "joint": "draft" in self.skills and self.architecture.llm is not None,
            "draft": "draft" in self.skills,
            "llm": "write" in self.skills,
        }
        return [mode for mode, able in trained.items() if able]

    @property
    def llm_hears(self) -> bool:
        """Whether the projection was trained, so that audio tokens mean something to the LLM."""
        return "write" in self.skills or "answer" in self.skills
