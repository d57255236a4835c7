"""Whisper's encoder at a clip's true length. transformers' own takes 30 s only, so its layers are driven here."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface, AutoModelForSpeechSeq2Seq
from transformers.audio_utils import mel_filter_bank

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.models.config import Base
from steermoe.models.encoders.base import Encoded, Steer, run_layers
from steermoe.models.pretrained import frozen
from steermoe.runtime.kernels import attend
from steermoe.runtime.placement import Placement

FFT = 400  # samples
HOP = 160  # samples
FRAME = 2 * HOP  # samples an encoder frame
FRAME_RATE = SAMPLE_RATE // FRAME
REACH = 3  # frames past a clip's end that the FFT and the convolutions see


def _attention(_: Any, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, **unused: Any) -> Any:
    """For transformers' layers, which have scaled the queries already."""
    return attend(queries, keys, values, mask, scaled=True).transpose(1, 2), None


AttentionInterface.register("steermoe", _attention)


class WhisperEncoder:
    cpu_batch = 0.0  # one clip at a time

    def __init__(self, base: Base, placement: Placement) -> None:
        self.model = frozen(AutoModelForSpeechSeq2Seq, base, placement.exact if placement.training else placement)
        config = self.model.config
        self.width: int = config.d_model
        self.blocks = self.model.model.encoder.layers
        for layer in self.blocks:
            layer.self_attn.config = copy.copy(config)
            layer.self_attn.config._attn_implementation = "steermoe"
        self.frame_rate = float(FRAME_RATE)
        self.window: float = config.max_source_positions / FRAME_RATE
        self.stock_tail = self.window
        filters = mel_filter_bank(
            1 + FFT // 2, config.num_mel_bins, 0, SAMPLE_RATE / 2, SAMPLE_RATE, norm="slaney", mel_scale="slaney"
        )
        self._filters = torch.tensor(filters.T, dtype=torch.float32, device=placement.device)

    def log_mel(self, samples: Tensor) -> Tensor:
        """(batch, samples) -> (batch, mel bins, samples / HOP)"""
        window = torch.hann_window(FFT, device=samples.device)
        power = torch.stft(samples, FFT, HOP, window=window, return_complex=True)[..., :-1].abs().square()
        mel = (self._filters @ power.contiguous()).clamp(min=1e-10).log10()
        return (mel.maximum(mel.amax((1, 2), keepdim=True) - 8) + 4) / 4

    def embed(self, clips: Sequence[Waveform], tail: float) -> Encoded:
        encoder, most = self.model.model.encoder, self.model.config.max_source_positions
        frames = [min(most, math.ceil((len(clip) + tail * SAMPLE_RATE) / FRAME)) for clip in clips]
        # Past its end every clip meets real silence, alone as in a batch, so the convolutions need no mask.
        # Whole seconds keep the number of FFT and convolution plans small.
        padded = min(most, math.ceil((max(frames) + REACH) / FRAME_RATE) * FRAME_RATE)
        samples = np.zeros((len(clips), padded * FRAME), np.float32)
        for row, clip in zip(samples, clips, strict=True):
            row[: len(clip)] = clip
        mel = self.log_mel(torch.from_numpy(samples).to(self.model.device)).to(self.model.dtype)
        hidden = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel)))).transpose(1, 2)[:, : max(frames)]
        hidden = hidden.contiguous() + encoder.embed_positions.weight[: max(frames)]
        return Encoded(hidden, frames, [len(clip) / SAMPLE_RATE for clip in clips])

    def run(self, encoded: Encoded, layers: range, steer: Steer | None) -> Encoded:
        mask = encoded.mask[:, None, None] if min(encoded.frames) < max(encoded.frames) else None
        hidden = run_layers(self.blocks, layers, steer, encoded.hidden, attention_mask=mask)
        return Encoded(hidden, encoded.frames, encoded.seconds)

    def norm(self, hidden: Tensor) -> Tensor:
        return self.model.model.encoder.layer_norm(hidden)
