"""Speech from Piper's three English voices. Needs piper-tts."""

from functools import cache
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from steermoe.audio.reading import Waveform, read_audio

VOICES = ["en_US-ljspeech-medium", "en_GB-cori-high", "en_US-john-medium"]


@cache
def _load(name: str) -> Any:
    from piper import PiperVoice

    stem = f"en/{name.replace('-', '/')}/{name}"
    hf_hub_download("rhasspy/piper-voices", f"{stem}.onnx.json")
    return PiperVoice.load(hf_hub_download("rhasspy/piper-voices", f"{stem}.onnx"))


def synthesise(voice: str, text: str, slowness: float) -> Waveform:
    """No two calls give the same samples: Piper draws noise that cannot be seeded."""
    from piper import SynthesisConfig

    chunks = list(_load(voice).synthesize(text, SynthesisConfig(length_scale=slowness)))
    return read_audio(np.concatenate([chunk.audio_float_array for chunk in chunks]), 30, rate=chunks[0].sample_rate)
