"""Conformer encoders, which take a clip of any length as it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoFeatureExtractor, AutoModel
from transformers.masking_utils import create_bidirectional_mask

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.models.config import Base
from steermoe.models.encoders.base import Encoded, Steer, length_mask, run_layers
from steermoe.models.encoders.fastconformer import Packing, subsample, take_over
from steermoe.models.hub import frozen, pretrained
from steermoe.models.quantized import load_frozen
from steermoe.runtime.placement import Placement

SHORTEST = SAMPLE_RATE // 10  # samples; features are normalised by their variance, which takes a few frames
LOG_GUARD, DEVIATION_GUARD = 2**-24, 1e-5  # as Parakeet was trained


class Conformer:
    window = 30.0  # attention's memory grows with the square of the length
    stock_tail = 0.0
    cpu_batch = 32.0

    def _padded(self, clip: Waveform, tail: float) -> Waveform:
        silence = max(int(min(tail * SAMPLE_RATE, self.window * SAMPLE_RATE - len(clip))), SHORTEST - len(clip))
        return np.pad(clip, (0, silence))

    def norm(self, hidden: Tensor) -> Tensor:
        """Each Conformer layer ends in its own norm, so there is no final one."""
        return hidden


class TransformersConformer(Conformer):
    def __init__(self, model: Any, base: Base) -> None:
        self.model = model
        self.blocks = self.model.encoder.layers
        self.width: int = self.model.encoder.config.hidden_size
        self._extractor = pretrained(AutoFeatureExtractor, base)


class Parakeet(TransformersConformer):
    """NVIDIA's FastConformer. `loader` is the transformers class that loads it with its decoder."""

    cpu_batch = 64.0

    def __init__(self, loader: Any, base: Base, placement: Placement) -> None:
        super().__init__(load_frozen(loader, base, placement, take_over, within=("encoder.", "joint.")), base)
        self.model.encoder.subsampling.to(memory_format=torch.channels_last)
        self._stride: int = self.model.encoder.config.subsampling_factor
        self.frame_rate: float = SAMPLE_RATE / self._extractor.hop_length / self._stride

    def log_mel(self, clips: Sequence[Waveform]) -> tuple[Tensor, list[int]]:
        """(clips, frames, bins), each normalised over its own frames, and how many those are.

        transformers' feature extractor gives the same, but on the CPU, where it takes longer than a GPU's whole step.
        """
        settings, device = self._extractor, self.model.device
        samples = pad_sequence([torch.from_numpy(clip) for clip in clips], batch_first=True).float().to(device)
        emphasised = samples - (settings.preemphasis or 0.0) * F.pad(samples[:, :-1], (1, 0))
        emphasised *= length_mask([*map(len, clips)], samples)
        window = torch.hann_window(settings.win_length, periodic=False, device=device)
        spectrum = torch.stft(
            emphasised,
            settings.n_fft,
            settings.hop_length,
            len(window),
            window,
            pad_mode="constant",
            return_complex=True,
        )
        mel = (settings.mel_filters.to(device) @ spectrum.abs().square() + LOG_GUARD).log().mT
        lengths = [len(clip) // settings.hop_length for clip in clips]
        real = length_mask(lengths, mel)[..., None]
        centred = (mel - (mel * real).sum(1, True) / real.sum(1, True)) * real
        deviation = (centred.square().sum(1, True) / (real.sum(1, True) - 1)).sqrt()
        return (centred / (deviation + DEVIATION_GUARD))[:, : max(lengths)], lengths

    def embed(self, clips: Sequence[Waveform], tail: float) -> Encoded:
        features, lengths = self.log_mel([self._padded(clip, tail) for clip in clips])
        encoder = self.model.encoder
        hidden = subsample(encoder.subsampling, features.to(self.model.dtype), lengths) * encoder.input_scale
        frames = [-(-length // self._stride) for length in lengths]
        return Encoded(hidden, frames, [len(clip) / SAMPLE_RATE for clip in clips])

    def run(self, encoded: Encoded, layers: range, steer: Steer | None) -> Encoded:
        packing, (positions,) = Packing.of(encoded.mask), self.model.encoder.encode_positions(encoded.hidden[:1])
        hidden = run_layers(self.blocks, layers, steer, encoded.hidden, packing=packing, positions=positions)
        return Encoded(hidden, encoded.frames, encoded.seconds)


class W2vBert(TransformersConformer):
    """Multilingual and self-supervised: it has no decoder, so only the LLM can read it."""

    frame_rate = 50.0

    def __init__(self, base: Base, placement: Placement) -> None:
        super().__init__(frozen(AutoModel, base, placement), base)

    def embed(self, clips: Sequence[Waveform], tail: float) -> Encoded:
        # One clip at a time, since its features are normalised over the clip.
        found = (self._extractor(self._padded(c, tail), sampling_rate=SAMPLE_RATE, return_tensors="pt") for c in clips)
        rows = [own.input_features[0, : own.attention_mask.sum()] for own in found]
        features, frames = (
            pad_sequence(rows, batch_first=True).to(self.model.device, self.model.dtype),
            [*map(len, rows)],
        )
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
