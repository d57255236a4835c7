"""What recognition returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from steermoe.text.languages import UNSPACED

NAMED_LOSSES = 5  # in a message


@dataclass(frozen=True)
class Word:
    start: float
    end: float
    text: str  # with its punctuation, and the space before it
    confidence: float | None = None  # the probability of its least likely token; None where no decoder aligned it


@dataclass(frozen=True)
class Segment:
    """One turn, or the part of it that is in one language."""

    start: float
    end: float
    text: str
    language: str | None
    runaway: bool = False  # the decoder looped or used up its tokens: words may be missing
    confidence: float = 1.0  # the geometric mean of the probabilities of the first pass's tokens
    speaker: str | None = None
    first_pass: str | None = None  # where the second pass changed the text
    words: tuple[Word, ...] | None = None


@dataclass(frozen=True)
class Loss:
    """A span of a damaged recording that could not be read."""

    start: float
    end: float | None  # None where the file does not say how much is missing

    def __str__(self) -> str:
        return f"from {self.start:.2f} s on" if self.end is None else f"from {self.start:.2f} to {self.end:.2f} s"


def describe_losses(lost: Sequence[Loss]) -> str:
    more = f", and in {len(lost) - NAMED_LOSSES} more places" * (len(lost) > NAMED_LOSSES)
    return f"is damaged or cut off: the sound is lost {', '.join(map(str, lost[:NAMED_LOSSES]))}{more}"


def join_texts(parts: Iterable[tuple[str, str | None]]) -> str:
    """Texts with their languages; there is no space between two in languages that write none."""
    pieces: list[str] = []
    closed = False
    for text, language in parts:
        if text:
            pieces += ["" if not pieces or (closed and language in UNSPACED) else " ", text]
            closed = language in UNSPACED
    return "".join(pieces)


@dataclass(frozen=True)
class Transcript:
    id: str  # a row's `utt_id`, or a file's path
    segments: tuple[Segment, ...]
    lost: tuple[Loss, ...] = ()  # where the recording is damaged: words may be missing

    @property
    def language(self) -> str | None:
        """The language that it opens in."""
        return next((segment.language for segment in self.segments if segment.language), None)

    @property
    def text(self) -> str:
        return join_texts((segment.text, segment.language) for segment in self.segments)

    @property
    def runaway(self) -> bool:
        return any(segment.runaway for segment in self.segments)


@dataclass(frozen=True)
class Update:
    """News of a live turn. It replaces whatever came before for that turn."""

    kind: Literal["partial", "final", "revised"]
    turn: int  # counted from 0
    segments: tuple[Segment, ...]  # several if it changes language

    @property
    def text(self) -> str:
        return Transcript("", self.segments).text
