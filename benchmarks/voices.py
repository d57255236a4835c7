"""Speech from Piper's three English voices, which needs piper-tts, and from two of espeak-ng's."""

import subprocess
from functools import cache
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from steermoe.audio.reading import Waveform, read_audio

VOICES = ["en_US-ljspeech-medium", "en_GB-cori-high", "en_US-john-medium"]
ESPEAK_VOICES = ["en-us", "en-gb+f3"]


@cache
def _load(name: str) -> Any:
    from piper import PiperVoice

    stem = f"en/{name.replace('-', '/')}/{name}"
    hf_hub_download("rhasspy/piper-voices", f"{stem}.onnx.json")
    return PiperVoice.load(hf_hub_download("rhasspy/piper-voices", f"{stem}.onnx"))


def synthesise(voice: str, text: str, slowness: float) -> Waveform:
    """No two calls give the same samples: Piper draws noise that cannot be seeded."""
    if voice in ESPEAK_VOICES:
        command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(round(160 / slowness)), text]
        return read_audio(subprocess.check_output(command), 30)
    from piper import SynthesisConfig

    chunks = list(_load(voice).synthesize(text, SynthesisConfig(length_scale=slowness)))
    return read_audio(np.concatenate([chunk.audio_float_array for chunk in chunks]), 30, rate=chunks[0].sample_rate)
