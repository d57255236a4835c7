"""What an LLM must do to answer, wherever it runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from steermoe.errors import SteerMoEError
from steermoe.models.llm.prompts import Message
from steermoe.options import ANSWER_TOKENS

MAX_PROMPT_TOKENS = 8192


@dataclass(frozen=True)
class Settings:
    max_tokens: int = ANSWER_TOKENS
    temperature: float = 0.0  # 0 is greedy
    top_p: float = 1.0
    seed: int | None = None
    stops: Sequence[str] = ()  # the answer ends before the first of these

    def __post_init__(self) -> None:
        if self.max_tokens < 1:
            raise SteerMoEError(f"max tokens {self.max_tokens}: an answer needs at least 1")


@dataclass(frozen=True)
class Ending:
    cut_off: bool  # at `max_tokens`
    prompt_tokens: int
    answer_tokens: int
    audio_tokens: int = 0


@dataclass(frozen=True)
class Piece:
    """Whole characters of an answer. The last piece has its ending."""

    text: str
    ending: Ending | None = None


class PromptTooLong(SteerMoEError):
    """An LLM's server has refused a prompt that was within the limit that it was taken to have."""


class Unavailable(SteerMoEError):
    """The LLM's server has failed; the question is not at fault."""


class Writer(Protocol):
    hears: bool  # it is the LLM that the audio tokens were trained for

    @property
    def limit(self) -> int:
        """The most tokens of a prompt."""

    def count(self, text: str) -> int: ...

    def size(self, messages: Sequence[Message]) -> int: ...

    def write(self, messages: Sequence[Message], settings: Settings) -> Iterator[Piece]:
        """A prompt that it cannot take is refused at once, before the first piece is asked for."""
