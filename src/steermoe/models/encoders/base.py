"""The seam for speech encoders: all that steering, training and decoding know of one."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from steermoe.audio.reading import Waveform
from steermoe.models.search import Hypothesis

Steer = Callable[[int, Tensor], Tensor]


@dataclass(frozen=True)
class Encoded:
    """A batch of clips after the last encoder layer, before the final norm."""

    hidden: Tensor  # (batch, frames, width)
    frames: list[int]  # how many of them each clip fills
    seconds: list[float]  # of each clip, without padding
    memo: dict[str, Any] = field(default_factory=dict)  # what the head has made of it already

    @property
    def mask(self) -> Tensor:
        return length_mask(self.frames, self.hidden)

    def split(self) -> list["Encoded"]:
        """Each clip as a batch of its own, without padding."""
        clips = zip(self.hidden, self.frames, self.seconds, strict=True)
        return [Encoded(hidden[None, :frames], [frames], [seconds]) for hidden, frames, seconds in clips]

    @staticmethod
    def join(clips: Sequence["Encoded"]) -> "Encoded":
        """The reverse of `split`."""
        hidden = pad_sequence([clip.hidden[0] for clip in clips], batch_first=True)
        return Encoded(hidden, [clip.frames[0] for clip in clips], [clip.seconds[0] for clip in clips])


def length_mask(lengths: Sequence[int], padded: Tensor) -> Tensor:
    """(batch, positions): true where `padded` holds a real position."""
    positions = torch.arange(padded.shape[1], device=padded.device)
    return positions < torch.tensor(lengths, device=padded.device)[:, None]


@dataclass(frozen=True)
class Draft:
    """The head's reading of one clip: its hypotheses, best first."""

    language: str
    hypotheses: list[Hypothesis]


@dataclass(frozen=True)
class Forced:
    """Predictions under teacher forcing, at the target positions of a whole batch."""

    logits: Tensor  # (targets, vocabulary)
    targets: Tensor  # (targets,)
    rows: Tensor  # (targets,) the text that each belongs to
    hidden: Tensor  # (targets, width) before the output layer


@dataclass(frozen=True)
class Alignment:
    starts: list[int]  # of each token, in characters of the text
    affinity: Tensor  # (1 + tokens + 1, frames), with a row for what comes before the text, and for what follows


class Head(Protocol):
    """An encoder's own frozen reader."""

    @property
    def languages(self) -> Collection[str]: ...

    def fits(self, text: str) -> bool:
        """Whether the head can write this much in one clip."""

    def targets(self, text: str) -> int:
        """How many predictions `text` takes."""

    def draft(self, encoded: Encoded, languages: Sequence[Sequence[str]], beam: int) -> list[Draft]:
        """Transcribe each clip in the likeliest of its `languages` (empty: any)."""

    def language_logprobs(self, encoded: Encoded, heard: Tensor) -> Tensor:
        """(batch, parts, languages), for each part of a clip that the mask `heard` (batch, parts, frames) leaves."""

    def score(
        self, encoded: Encoded, beams: Sequence[Sequence[str]], languages: Sequence[str]
    ) -> list[list[Hypothesis]]:
        """Each clip's texts as if the draft had found them."""

    def align(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str]) -> list[Alignment]:
        """Where in its clip each token of each text is likely to be."""

    def costs(
        self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None], stock: Encoded | None
    ) -> tuple[Tensor, Tensor | None]:
        """The terms of the cost of `texts`, and of the divergence from what the head predicts from `stock`."""


class Encoder(Protocol):
    """A frozen speech encoder whose layers can be steered."""

    model: Any  # of transformers
    blocks: nn.ModuleList  # the layers
    width: int
    frame_rate: float  # frames a second
    stock_tail: float  # seconds of silence that it was published with after each clip
    window: float  # the longest clip, in seconds

    @property
    def head(self) -> Head | None: ...

    def encode(self, clips: Sequence[Waveform], tail: float, steer: Steer | None) -> Encoded:
        """Encode each clip with `tail` seconds of silence after it, as far as the window has room."""

    def norm(self, hidden: Tensor) -> Tensor:
        """The final norm."""
