"""What recognition returns."""

from dataclasses import dataclass

from steermoe.data.languages import UNSPACED


@dataclass(frozen=True)
class Segment:
    """One turn. `runaway` marks a decoder that looped or used up its tokens: words may be missing."""

    start: float
    end: float
    text: str
    language: str | None
    runaway: bool = False


@dataclass(frozen=True)
class Transcript:
    id: str  # a row's `utt_id`, or a file's path
    segments: tuple[Segment, ...]

    @property
    def language(self) -> str | None:
        """The language that it opens in."""
        return next((segment.language for segment in self.segments if segment.language), None)

    @property
    def text(self) -> str:
        return ("" if self.language in UNSPACED else " ").join(s.text for s in self.segments if s.text)

    @property
    def runaway(self) -> bool:
        return any(segment.runaway for segment in self.segments)
