"""Write a manifest's clips again with white noise, or through a telephone line.

    python benchmarks/degrade.py noise test.jsonl noisy/
    python benchmarks/degrade.py telephone test.jsonl phone/

This shares no code with training's augmentation, so that it is a test of it.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import av
import numpy as np

from steermoe import SteerMoEError
from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.manifest import read_manifest

SNR_DB = 10
BAND_HZ = (300, 3400)


def write_wav(path: Path, samples: Waveform, codec: str, rate: int) -> None:
    frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], format="flt", layout="mono")
    frame.rate = SAMPLE_RATE
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, rate=rate, layout="mono")
        file.mux(stream.encode(frame) + stream.encode(None))


def noise(path: Path, samples: Waveform, seed: int) -> None:
    white = np.random.default_rng(seed).standard_normal(len(samples))
    write_wav(path, samples + white * samples.std() * 10 ** (-SNR_DB / 20), "pcm_f32le", SAMPLE_RATE)


def telephone(path: Path, samples: Waveform, seed: int) -> None:
    hertz = np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE)
    inside = (hertz >= BAND_HZ[0]) & (hertz <= BAND_HZ[1])
    write_wav(path, np.fft.irfft(np.fft.rfft(samples) * inside, len(samples)), "pcm_mulaw", 8000)


if __name__ == "__main__":
    changes = {"noise": noise, "telephone": telephone}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("change", choices=changes)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    with (arguments.output / "test.jsonl").open("w", encoding="utf-8") as manifest:
        for index, row in enumerate(read_manifest(arguments.manifest)):
            try:
                changes[arguments.change](arguments.output / f"{index}.wav", row.read(30), index)
            except SteerMoEError as error:
                print(f"left out {error}")
            else:
                manifest.write(replace(row, audio=f"{index}.wav", start=None, channel=None).line())
