"""The interface of a speech encoder: all that steering, training and decoding know of one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from steermoe.audio.reading import Waveform

Steer = Callable[[int, Tensor], Tensor]


@dataclass(frozen=True)
class Encoded:
    """A batch of clips between two encoder layers, or after the last and before the final norm."""

    hidden: Tensor  # (batch, frames, width)
    frames: list[int]  # how many of them each clip fills
    seconds: list[float]  # of each clip, without padding or skipped silence
    memo: dict[str, Any] = field(default_factory=dict)  # what the decoder has made of it already
    skipped: Sequence[Sequence[int]] = ()  # of each clip, where `without_silence` cut frames out

    @property
    def mask(self) -> Tensor:
        return length_mask(self.frames, self.hidden)

    def places(self) -> list[NDArray[np.intp]]:
        """For each clip, the frame of the uncut clip at which each of its own starts, and its last one ends."""
        counts = (np.arange(frames + 1) for frames in self.frames)
        return [own + np.searchsorted(cut, own, "right") for own, cut in zip(counts, self._skipped, strict=True)]

    @property
    def _skipped(self) -> Sequence[Sequence[int]]:
        return self.skipped or [()] * len(self.frames)

    def split(self) -> list["Encoded"]:
        """Each clip as a batch of its own, without padding."""
        clips = zip(self.hidden, self.frames, self.seconds, self._skipped, strict=True)
        return [Encoded(own[None, :frames], [frames], [seconds], skipped=[cut]) for own, frames, seconds, cut in clips]

    @staticmethod
    def join(clips: Sequence["Encoded"]) -> "Encoded":
        """The reverse of `split`."""
        hidden = pad_sequence([clip.hidden[0] for clip in clips], batch_first=True)
        frames, seconds = [clip.frames[0] for clip in clips], [clip.seconds[0] for clip in clips]
        return Encoded(hidden, frames, seconds, skipped=[clip._skipped[0] for clip in clips])


def length_mask(lengths: Sequence[int], padded: Tensor) -> Tensor:
    """(batch, positions): true where `padded` holds a real position."""
    positions = torch.arange(padded.shape[1], device=padded.device)
    return positions < torch.tensor(lengths, device=padded.device)[:, None]


class Encoder(Protocol):
    """A frozen speech encoder whose layers can be steered."""

    model: Any  # a module that knows its `device`, with its decoder if it has one
    blocks: nn.ModuleList  # the layers
    width: int
    frame_rate: float  # frames a second
    stock_tail: float  # seconds of silence that it was published with after each clip
    window: float  # the longest clip, in seconds
    cpu_batch: (
        float  # seconds of padded clips that a CPU takes at once: more wastes work on padding, or leaves its cache
    )

    def embed(self, clips: Sequence[Waveform], tail: float) -> Encoded:
        """The first layer's input, for each clip and `tail` seconds of silence, as far as the window has room."""

    def run(self, encoded: Encoded, layers: range, steer: Steer | None) -> Encoded:
        """Through these layers, with `steer` after each. It is told the layer's place among them."""

    def norm(self, hidden: Tensor) -> Tensor:
        """The final norm."""


def run_layers(blocks: nn.ModuleList, layers: range, steer: Steer | None, hidden: Tensor, **inputs: Any) -> Tensor:
    """`inputs` go to every layer."""
    for place, index in enumerate(layers):
        output = blocks[index](hidden, **inputs)
        hidden = output if torch.is_tensor(output) else output[0]
        if steer is not None:
            hidden = steer(place, hidden)
    return hidden
