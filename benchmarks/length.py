"""Time and peak memory of `steermoe transcribe` on ten minutes and on three hours of a manifest's clips, joined.

python benchmarks/length.py librispeech/train.jsonl [OPTION]...
"""

import sys
import tempfile
import wave
from itertools import cycle
from pathlib import Path

import numpy as np
from speed import measure

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.manifest import read_manifest

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for minutes in (10, 180):
            with wave.open(path := f"{folder}/long.wav", "wb") as file:
                file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
                for row in cycle(read_manifest(sys.argv[1])):
                    if file.tell() >= minutes * 60 * SAMPLE_RATE:
                        break
                    file.writeframes((32767 * row.read(60).clip(-1, 1)).astype(np.int16).tobytes())
            seconds, peak = measure(["-m", "steermoe", "transcribe", path, *sys.argv[2:]], Path(folder, "out"))
            print(f"{minutes} min: {seconds:.0f} s, {seconds / minutes:.2f} s a minute, {peak:.2f} GB", flush=True)
