"""NVIDIA's Parakeet, with a transducer or a CTC layer."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.errors import naming
from steermoe.models.config import Base
from steermoe.models.encoders.base import Encoded, Steer, length_mask, run_layers
from steermoe.models.encoders.conformer import Conformer
from steermoe.models.encoders.fastconformer import Config, Network, Packing, with_gates
from steermoe.models.encoders.pruning import without_dead_neurons
from steermoe.models.hub import base_file, read_config
from steermoe.models.weights import fill
from steermoe.runtime.placement import Placement

# As Parakeet was trained.
FFT, HOP, WINDOW = 512, 160, 400  # samples
EMPHASIS, LOG_GUARD, DEVIATION_GUARD = 0.97, 2**-24, 1e-5


def mel_filters(bins: int) -> Tensor:
    """(bins, frequencies): triangles of equal area on Slaney's scale, which is linear up to 1 kHz, its mel 15."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / growth, bins + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(growth * (mels - 15)))
    hertz = np.fft.rfftfreq(FFT, 1 / SAMPLE_RATE)
    rows = [np.interp(hertz, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(bins)]
    return torch.tensor(np.array(rows), dtype=torch.float32)


class Parakeet(Conformer):
    def __init__(self, base: Base, placement: Placement) -> None:
        with naming(base.id):
            config = Config.model_validate(read_config(base))
        with torch.device("meta"):
            self.model = Network(config)
            if placement.int8 and config.durations:
                self.model.decoder.add_gates()
        fill(
            self.model.to(placement.dtype),
            base,
            placement,
            lambda: with_gates(load_file(base_file(base, "model.safetensors"))),
            ("encoder.", "decoder.gates.", "joint."),
            without_dead_neurons,
        )
        self.model.encoder.subsampling.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.blocks, self.width = self.model.encoder.layers, config.encoder_config.hidden_size
        self._filters = mel_filters(config.encoder_config.num_mel_bins).to(placement.device)
        self._stride = config.encoder_config.subsampling_factor
        self.frame_rate = SAMPLE_RATE / HOP / self._stride

    def log_mel(self, clips: Sequence[Waveform]) -> tuple[Tensor, list[int]]:
        """(clips, frames, bins), each normalised over its own frames, and how many those are."""
        device = self.model.device
        samples = pad_sequence([torch.from_numpy(clip) for clip in clips], batch_first=True).float().to(device)
        emphasised = (samples - EMPHASIS * F.pad(samples[:, :-1], (1, 0))) * length_mask([*map(len, clips)], samples)
        window = torch.hann_window(WINDOW, periodic=False, device=device)
        spectrum = torch.stft(emphasised, FFT, HOP, WINDOW, window, pad_mode="constant", return_complex=True)
        mel = (self._filters @ (spectrum.real.square() + spectrum.imag.square()) + LOG_GUARD).log().mT
        lengths = [len(clip) // HOP for clip in clips]
        real = length_mask(lengths, mel)[..., None]
        centred = (mel - (mel * real).sum(1, True) / real.sum(1, True)) * real
        deviation = (centred.square().sum(1, True) / (real.sum(1, True) - 1)).sqrt()
        return (centred / (deviation + DEVIATION_GUARD))[:, : max(lengths)], lengths

    def embed(self, clips: Sequence[Waveform], tail: float) -> Encoded:
        features, lengths = self.log_mel([self._padded(clip, tail) for clip in clips])
        encoder = self.model.encoder
        hidden = encoder.subsampling(features.to(self.model.dtype), lengths) * encoder.input_scale
        frames = [-(-length // self._stride) for length in lengths]
        return Encoded(hidden, frames, [len(clip) / SAMPLE_RATE for clip in clips])

    def run(self, encoded: Encoded, layers: range, steer: Steer | None) -> Encoded:
        hidden = run_layers(self.blocks, layers, steer, encoded.hidden, packing=Packing.of(encoded.mask))
        return Encoded(hidden, encoded.frames, encoded.seconds)
