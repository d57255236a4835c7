"""Conformer encoders. They take any length as they are, so steering only hooks onto their layers."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoFeatureExtractor, AutoModel, AutoModelForCTC, AutoTokenizer

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.models.config import Base
from steermoe.models.decoders.ctc import CTCHead
from steermoe.models.encoders.base import Encoded, Head, Steer, length_mask
from steermoe.models.hub import frozen, pretrained
from steermoe.runtime.placement import Placement

SHORTEST = SAMPLE_RATE // 10  # samples; features are normalised by their variance, which takes a few frames


class Conformer:
    window = 30.0  # attention's memory grows with the square of the length
    stock_tail = 0.0
    head: Head | None = None

    def __init__(self, base: Base, model: Any, encoder: Any, blocks: nn.ModuleList, stride: int) -> None:
        """`stride` is the number of feature frames in an encoder frame."""
        self.model, self.blocks, self._encoder, self._stride = model, blocks, encoder, stride
        self.width: int = encoder.config.hidden_size
        self._extractor = pretrained(AutoFeatureExtractor, base)

    def _features(self, clip: Waveform, tail: float) -> Tensor:
        """(frames, bins). One clip at a time, since they are normalised over the clip."""
        silence = max(int(min(tail * SAMPLE_RATE, self.window * SAMPLE_RATE - len(clip))), SHORTEST - len(clip))
        found = self._extractor(np.pad(clip, (0, silence)), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return found.input_features[0, : found.attention_mask.sum()]

    def encode(self, clips: Sequence[Waveform], tail: float, steer: Steer | None) -> Encoded:
        features = [self._features(clip, tail) for clip in clips]
        padded = pad_sequence(features, batch_first=True).to(self.model.device, self.model.dtype)
        with ExitStack() as hooks:
            for index, block in enumerate(self.blocks):
                if steer is not None:
                    hooks.enter_context(block.register_forward_hook(_steering(steer, index)))
            mask = length_mask([len(row) for row in features], padded)
            hidden = self._encoder(padded, attention_mask=mask.long()).last_hidden_state
        frames = [-(-len(row) // self._stride) for row in features]
        return Encoded(hidden, frames, [len(clip) / SAMPLE_RATE for clip in clips])

    def norm(self, hidden: Tensor) -> Tensor:
        """Each Conformer layer ends in its own norm, so there is no final one."""
        return hidden


def _steering(steer: Steer, layer: int) -> Any:
    def hook(block: nn.Module, inputs: Any, output: Tensor | tuple[Tensor, ...]) -> Any:
        return steer(layer, output) if torch.is_tensor(output) else (steer(layer, output[0]), *output[1:])

    return hook


class Parakeet(Conformer):
    """English; its CTC layer is its head."""

    def __init__(self, base: Base, placement: Placement) -> None:
        model = frozen(AutoModelForCTC, base, placement)
        stride = model.encoder.config.subsampling_factor
        super().__init__(base, model, model.encoder, model.encoder.layers, stride)
        self.frame_rate: float = SAMPLE_RATE / self._extractor.hop_length / stride
        self.head = CTCHead(model.ctc_head, pretrained(AutoTokenizer, base), model.config.pad_token_id)


class W2vBert(Conformer):
    """Multilingual and self-supervised: it has no head, so only the LLM can read it."""

    frame_rate = 50.0

    def __init__(self, base: Base, placement: Placement) -> None:
        model = frozen(AutoModel, base, placement)
        super().__init__(base, model, model, model.encoder.layers, stride=1)
