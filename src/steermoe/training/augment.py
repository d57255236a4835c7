"""Changes to a waveform that leave its words alone."""

import math

import av
import numpy as np
from numpy.random import Generator

from steermoe.audio.reading import SAMPLE_RATE, Waveform


def _frequencies(samples: int) -> Waveform:
    return np.fft.rfftfreq(samples, 1 / SAMPLE_RATE).astype(np.float32)


def _fft_size(samples: int) -> int:
    """A length at which the FFT is quick."""
    return 1 << max(samples - 1, 1).bit_length()


def _power(samples: Waveform) -> float:
    return float(np.square(samples).mean()) + 1e-12


def speed(samples: Waveform, factor: float) -> Waveform:
    """Faster and higher, as a tape would be."""
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None], np.float32), "flt", "mono")
    frame.rate = math.ceil(SAMPLE_RATE * factor)
    resampler = av.AudioResampler(rate=SAMPLE_RATE)
    pieces = [piece.to_ndarray()[0] for piece in resampler.resample(frame) + resampler.resample(None)]
    return np.concatenate(pieces, dtype=np.float32) if pieces else samples  # a few samples do not fill its filter


def reverb(samples: Waveform, random: Generator) -> Waveform:
    """A room, as the direct sound and a tail of decaying noise."""
    length = int(random.uniform(0.1, 0.6) * SAMPLE_RATE)
    response = random.standard_normal(length, np.float32) * np.logspace(0, -3, length, dtype=np.float32)
    response *= random.uniform(0.2, 1.0) / np.linalg.norm(response)
    response[0] = 1
    size = _fft_size(len(samples) + length)
    return np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size))[: len(samples)].astype(np.float32)


def hiss(length: int, random: Generator) -> Waveform:
    """Noise of unit power, from white to brown."""
    size = min(_fft_size(length), 2**16)
    slope = (_frequencies(size) + 50) ** -max(0.0, random.uniform(-0.4, 1.0))
    noise = np.resize(np.fft.irfft(np.fft.rfft(random.standard_normal(size, np.float32)) * slope), length)
    return (noise / (np.std(noise) + 1e-6 * np.abs(noise).max())).astype(np.float32)


def hum(length: int, random: Generator) -> Waveform:
    """Mains hum or another steady tone, with or without harmonics."""
    pitch = random.choice([50, 60, random.uniform(40, 2000)])
    phase = 2 * np.pi * pitch / SAMPLE_RATE * np.arange(length)
    harmonics = [np.sin(order * phase) / order for order in range(1, random.integers(2, 5))]
    return np.sum(harmonics, axis=0).astype(np.float32)


def mix(samples: Waveform, noise: Waveform, snr_db: float) -> Waveform:
    noise = np.resize(noise, len(samples))
    return samples + noise * np.float32(np.sqrt(_power(samples) / _power(noise)) * 10 ** (-snr_db / 20))


def telephone(samples: Waveform, random: Generator) -> Waveform:
    """A narrow band, about 300 to 3400 Hz, with edges of any steepness."""
    size = _fft_size(len(samples))
    hertz = _frequencies(size).astype(np.float64) + 1
    low, high, order = random.uniform(50, 400), random.uniform(3200, 3900), random.integers(4, 40)
    response = (hertz < 4000) / np.sqrt((1 + (low / hertz) ** 8) * (1 + (hertz / high) ** (2 * order)))
    return np.fft.irfft(np.fft.rfft(samples, size) * response)[: len(samples)].astype(np.float32)


def gain(samples: Waveform, decibels: float) -> Waveform:
    return (samples * np.float32(10 ** (decibels / 20))).clip(-1, 1)


def excerpt(samples: Waveform, random: Generator) -> Waveform:
    """A part of a sound that holds its loudest moment."""
    length = min(len(samples), int(random.uniform(1.0, 6.0) * SAMPLE_RATE))
    start = np.clip(np.abs(samples).argmax() - random.uniform(0.1, 0.7) * length, 0, len(samples) - length)
    return samples[int(start) :][:length]
