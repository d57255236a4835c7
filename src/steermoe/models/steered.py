"""A frozen encoder with the aligner's steering inside it.

It runs in two parts. The lower one is the same for every language, and the language identifier reads its output. The
upper one is steered by the turn's language. In a model without a `language_layer`, the lower part is the whole encoder.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.audio.silence import without_silence
from steermoe.models.aligner import Aligner, LanguageSteering
from steermoe.models.config import PADDED_BELOW, Architecture
from steermoe.models.encoders.base import Encoded, Encoder, Steer
from steermoe.runtime.threads import map_side_by_side


class SteeredEncoder:
    def __init__(self, base: Encoder, aligner: Aligner, shape: Architecture) -> None:
        self.base, self.aligner, self.shape = base, aligner, shape
        self.window, self.frame_rate, self.width = base.window, base.frame_rate, base.width
        self.tail = base.stock_tail if shape.window else shape.tail  # seconds of silence after each clip
        self.layers = range(len(base.blocks))
        self.steered_layers = self.layers[shape.language_layer :]

    def lower(self, clips: Sequence[Waveform], transcribing: bool = False) -> Encoded:
        """If it is `transcribing`, a model with `skip_silence` gives no frames for that."""
        steer = self.aligner.steering if self.shape.language_layer is None else None
        layers = self.layers[: self.shape.language_layer]
        if not (transcribing and self.shape.skip_silence):
            return self._run(clips, self.tail, layers, steer)
        shorter, skipped = zip(*(without_silence(clip, self.frame_rate) for clip in clips), strict=True)
        return replace(self._run(shorter, self.tail, layers, steer), skipped=skipped)

    def upper(self, lower: Encoded, languages: Sequence[str | None]) -> Encoded:
        if not isinstance(self.aligner.steering, LanguageSteering):
            return lower
        steering, clips = self.aligner.steering, lower.split()

        def work(batch: list[int]) -> Encoded:
            steer = partial(steering, languages=steering.indices([languages[index] for index in batch]))
            some = (
                lower
                if len(batch) == len(clips) and batch == sorted(batch)
                else Encoded.join([clips[i] for i in batch])
            )
            return self.base.run(some, self.steered_layers, steer)

        return replace(self._batched(work, lower.seconds), skipped=lower.skipped)

    def encode(self, clips: Sequence[Waveform], languages: Sequence[str | None] | None = None) -> Encoded:
        return self.upper(self.lower(clips), languages or [None] * len(clips))

    def encode_stock(self, clips: Sequence[Waveform]) -> Encoded:
        """The encoder as it was published, unsteered and with its own padding: the teacher."""
        with self._without_lora():
            return self._run(clips, self.base.stock_tail, self.layers, None)

    def stock_layers(self, clip: Waveform) -> list[Tensor]:
        """(frames, width) after each layer: unsteered, and at the clip's true length."""
        outputs = []

        def note(_: int, hidden: Tensor) -> Tensor:
            outputs.append(hidden[0])
            return hidden

        with self._without_lora():
            self.base.run(self.base.embed([clip], 0.0), self.layers, note)
        return outputs

    def encode_kept(self, clips: Sequence[Waveform], tail: float) -> Encoded:
        """With the steering that the projection was trained with, and the `tail` that it had."""
        return self._run(clips, self.tail if self.shape.window else tail, self.layers, self.aligner.kept)

    def run_steered(self, clips: Sequence[Waveform], steer: Steer) -> Encoded:
        """With `steer` in the place of the steering, for looking at what that gets."""
        if self.shape.language_layer is None:
            return self._run(clips, self.tail, self.layers, steer)
        return self.base.run(self.lower(clips), self.steered_layers, steer)

    def _without_lora(self) -> AbstractContextManager[None]:
        return self.aligner.lora.switched_off() if self.aligner.lora else nullcontext()

    def _run(self, clips: Sequence[Waveform], tail: float, layers: range, steer: Steer | None) -> Encoded:
        """From the samples through the first `layers`."""
        # A lone word that is cut out tightly sounds like a click, unless some silence comes first.
        silence = round(self.shape.lead * SAMPLE_RATE)
        clips = [np.pad(clip, (silence, 0)) if len(clip) < PADDED_BELOW * SAMPLE_RATE else clip for clip in clips]
        return self._batched(
            lambda batch: self.base.run(self.base.embed([clips[index] for index in batch], tail), layers, steer),
            [len(clip) / SAMPLE_RATE for clip in clips],
        )

    def _batched(self, work: Callable[[list[int]], Encoded], seconds: Sequence[float]) -> Encoded:
        """`work` gets clips by their indices: all at once on a GPU, and a few of like length at a time on a CPU."""
        indices = range(len(seconds))
        if self.base.model.device.type != "cpu":
            return work([*indices])
        return Encoded.join(map_side_by_side(lambda batch: work(batch).split(), indices, seconds, self.base.cpu_batch))

    def padded_seconds(self, seconds: float, stock: bool = False) -> float:
        return min(seconds + (self.base.stock_tail if stock else self.tail), self.window)
