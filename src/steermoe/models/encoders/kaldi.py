"""Kaldi's filterbank features at its default settings, without dither, and its files of CMVN statistics."""

import re
import struct
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers.audio_utils import mel_filter_bank, window_function

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.errors import SteerMoEError, naming

WINDOW, HOP, FFT = 400, 160, 512  # samples
LOWEST = 20  # Hz
PREEMPHASIS = 0.97
FULL_SCALE = 2**15  # Kaldi reads samples as 16-bit integers
VARIANCE_FLOOR = 1e-20
BINARY_HEADER = struct.Struct("<2s3sxixi")  # a mark, the type of the values, rows, columns
BINARY_TYPES = {b"DM ": "<f8", b"FM ": "<f4"}


class Filterbank:
    """Log-mel features, normalised by the statistics in the file `cmvn`.

    transformers' `spectrogram` gives the same, but a frame at a time and on the CPU, where a GPU would wait for it.
    """

    def __init__(self, bins: int, cmvn: Path, device: torch.device) -> None:
        filters = mel_filter_bank(
            1 + FFT // 2, bins, LOWEST, SAMPLE_RATE / 2, SAMPLE_RATE, mel_scale="kaldi", triangularize_in_mel_space=True
        )
        parts = window_function(WINDOW, "povey", periodic=False), filters, *read_cmvn(cmvn, bins)
        self._window, self._filters, self._mean, self._deviation = (
            torch.tensor(part, dtype=torch.float32, device=device) for part in parts
        )

    def __call__(self, samples: Tensor) -> Tensor:
        """(batch, samples) -> (batch, frames, bins)"""
        frames = (samples * FULL_SCALE).unfold(1, WINDOW, HOP)
        frames = frames - frames.mean(-1, keepdim=True)
        emphasised = frames - PREEMPHASIS * torch.cat([frames[..., :1], frames[..., :-1]], -1)
        power = torch.fft.rfft(emphasised * self._window, FFT).abs().square()
        mel = (power @ self._filters).clamp(min=torch.finfo(torch.float32).eps).log()
        return (mel - self._mean) / self._deviation

    @staticmethod
    def frames(samples: int) -> int:
        """Only whole windows count."""
        return 1 + (samples - WINDOW) // HOP


def read_cmvn(path: Path, bins: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each bin's mean and standard deviation. The file has a row of sums, ending in the count, and one of squares."""
    with naming(path):
        content = path.read_bytes()
    try:
        sums = _matrix(content)
    except (ValueError, KeyError, struct.error) as error:
        raise SteerMoEError(f"{path}: damaged, or not a Kaldi matrix") from error
    if sums.shape != (2, bins + 1) or not np.isfinite(sums).all() or sums[0, -1] < 1:
        raise SteerMoEError(f"{path}: does not hold the CMVN statistics of {bins} mel bins")
    mean, mean_square = sums[:, :-1] / sums[0, -1]
    return mean, np.sqrt(np.maximum(mean_square - mean**2, VARIANCE_FLOOR))


def _matrix(content: bytes) -> NDArray[np.float64]:
    """From Kaldi's text form, or else its binary one."""
    if text := re.fullmatch(rb"\s*\[(.*)\]\s*", content, re.DOTALL):
        return np.array([row.split() for row in text[1].strip().splitlines()], np.float64)
    _, kind, rows, columns = BINARY_HEADER.unpack_from(content)
    values = np.frombuffer(content, BINARY_TYPES[kind], offset=BINARY_HEADER.size)
    return values.reshape(rows, columns).astype(np.float64)
