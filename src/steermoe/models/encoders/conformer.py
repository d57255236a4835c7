"""Conformer encoders, which take a clip of any length as it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoFeatureExtractor, AutoModel
from transformers.masking_utils import create_bidirectional_mask

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.models.config import Base
from steermoe.models.encoders.base import Encoded, Steer, length_mask, run_layers
from steermoe.models.hub import frozen, pretrained
from steermoe.runtime.placement import Placement

SHORTEST = SAMPLE_RATE // 10  # samples; features are normalised by their variance, which takes a few frames


class Conformer:
    window = 30.0  # attention's memory grows with the square of the length
    stock_tail = 0.0
    cpu_batch = 32.0
    takes_int8 = False

    def __init__(self, loader: Any, base: Base, placement: Placement) -> None:
        self.model = frozen(loader, base, placement)
        self.blocks = self.model.encoder.layers
        self.width: int = self.model.encoder.config.hidden_size
        self._extractor = pretrained(AutoFeatureExtractor, base)

    def _features(self, clips: Sequence[Waveform], tail: float) -> tuple[Tensor, list[int]]:
        """(clips, frames, bins), and each clip's frames. One at a time, since they are normalised over the clip."""
        rows = []
        for clip in clips:
            silence = max(int(min(tail * SAMPLE_RATE, self.window * SAMPLE_RATE - len(clip))), SHORTEST - len(clip))
            found = self._extractor(np.pad(clip, (0, silence)), sampling_rate=SAMPLE_RATE, return_tensors="pt")
            rows.append(found.input_features[0, : found.attention_mask.sum()])
        return pad_sequence(rows, batch_first=True).to(self.model.device, self.model.dtype), [*map(len, rows)]

    def norm(self, hidden: Tensor) -> Tensor:
        """Each Conformer layer ends in its own norm, so there is no final one."""
        return hidden


class Parakeet(Conformer):
    """NVIDIA's FastConformer. `loader` is the transformers class that loads it with its decoder."""

    def __init__(self, loader: Any, base: Base, placement: Placement) -> None:
        super().__init__(loader, base, placement)
        self._stride: int = self.model.encoder.config.subsampling_factor
        self.frame_rate: float = SAMPLE_RATE / self._extractor.hop_length / self._stride

    def embed(self, clips: Sequence[Waveform], tail: float) -> Encoded:
        features, lengths = self._features(clips, tail)
        encoder = self.model.encoder
        hidden = encoder.subsampling(features, length_mask(lengths, features).long()) * encoder.input_scale
        frames = [-(-length // self._stride) for length in lengths]
        return Encoded(hidden, frames, [len(clip) / SAMPLE_RATE for clip in clips])

    def run(self, encoded: Encoded, layers: range, steer: Steer | None) -> Encoded:
        real = encoded.mask
        inputs = {
            "attention_mask": (real[:, None] & real[:, :, None])[:, None],
            "position_embeddings": self.model.encoder.encode_positions(encoded.hidden),
        }
        hidden = run_layers(self.blocks, layers, steer, encoded.hidden, **inputs)
        return Encoded(hidden, encoded.frames, encoded.seconds)


class W2vBert(Conformer):
    """Multilingual and self-supervised: it has no decoder, so only the LLM can read it."""

    frame_rate = 50.0

    def __init__(self, base: Base, placement: Placement) -> None:
        super().__init__(AutoModel, base, placement)

    def embed(self, clips: Sequence[Waveform], tail: float) -> Encoded:
        features, frames = self._features(clips, tail)
        hidden = self.model.feature_projection(features)[0] * length_mask(frames, features)[..., None]
        return Encoded(hidden, frames, [len(clip) / SAMPLE_RATE for clip in clips])

    def run(self, encoded: Encoded, layers: range, steer: Steer | None) -> Encoded:
        encoder, real = self.model.encoder, encoded.mask.long()
        inputs = {
            "attention_mask": create_bidirectional_mask(encoder.config, encoded.hidden, real),
            "relative_position_embeddings": encoder.embed_positions and encoder.embed_positions(encoded.hidden),
            "conv_attention_mask": real,
        }
        hidden = run_layers(self.blocks, layers, steer, encoded.hidden, **inputs)
        return Encoded(hidden, encoded.frames, encoded.seconds)
