"""Whisper's encoder at a clip's true length. transformers' own takes 30 s only, so its layers are driven here."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface, AutoModelForSpeechSeq2Seq, AutoTokenizer
from transformers.audio_utils import mel_filter_bank

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.models.config import Base
from steermoe.models.decoders.attention import WhisperHead
from steermoe.models.encoders.base import Encoded, Steer, length_mask
from steermoe.models.hub import frozen, pretrained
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
    def __init__(self, base: Base, placement: Placement) -> None:
        self.model = frozen(AutoModelForSpeechSeq2Seq, base, placement, as_stored=placement.int8)
        self.head = WhisperHead(self.model, pretrained(AutoTokenizer, base))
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

    def encode(self, clips: Sequence[Waveform], tail: float, steer: Steer | None) -> Encoded:
        most = self.model.config.max_source_positions
        frames = [min(most, math.ceil((len(clip) + tail * SAMPLE_RATE) / FRAME)) for clip in clips]
        # A CPU is quickest on what fits its cache, and a GPU on one large batch.
        groups = [[index] for index in range(len(clips))] if self.model.device.type == "cpu" else [range(len(clips))]
        hidden = [
            row
            for group in groups
            for row in self._encode([clips[index] for index in group], [frames[index] for index in group], steer)
        ]
        return Encoded(pad_sequence(hidden, batch_first=True), frames, [len(clip) / SAMPLE_RATE for clip in clips])

    def _encode(self, clips: Sequence[Waveform], frames: list[int], steer: Steer | None) -> Tensor:
        encoder, most = self.model.model.encoder, self.model.config.max_source_positions
        # Past its end every clip meets real silence, alone as in a batch, so the convolutions need no mask.
        # Whole seconds keep the number of FFT and convolution plans small.
        padded = min(most, math.ceil((max(frames) + REACH) / FRAME_RATE) * FRAME_RATE)
        samples = np.zeros((len(clips), padded * FRAME), np.float32)
        for row, clip in zip(samples, clips, strict=True):
            row[: len(clip)] = clip
        mel = self.log_mel(torch.from_numpy(samples).to(self.model.device)).to(self.model.dtype)
        hidden = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel)))).transpose(1, 2)[:, : max(frames)]
        hidden = hidden.contiguous() + encoder.embed_positions.weight[: max(frames)]
        mask = length_mask(frames, hidden)[:, None, None] if min(frames) < max(frames) else None
        for index, layer in enumerate(self.blocks):
            hidden = layer(hidden, mask)
            if steer is not None:
                hidden = steer(index, hidden)
        return hidden

    def norm(self, hidden: Tensor) -> Tensor:
        return self.model.model.encoder.layer_norm(hidden)
