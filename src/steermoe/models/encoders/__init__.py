"""Speech encoders. A new one is a file with the interface in `base.py`, and a line here."""

from collections.abc import Callable
from functools import partial

from transformers import AutoModelForCTC, AutoModelForTDT

from steermoe.models.config import Base
from steermoe.models.encoders.base import Encoder
from steermoe.models.encoders.conformer import Parakeet, W2vBert
from steermoe.models.encoders.firered import FireRed
from steermoe.models.encoders.whisper import WhisperEncoder
from steermoe.models.hub import FIRERED
from steermoe.runtime.placement import Placement

# By the `model_type` in a base model's config.json. FireRedASR has none, and is known by its files.
ENCODERS: dict[str, Callable[[Base, Placement], Encoder]] = {
    "whisper": WhisperEncoder,
    "parakeet_ctc": partial(Parakeet, AutoModelForCTC),
    "parakeet_tdt": partial(Parakeet, AutoModelForTDT),
    "wav2vec2-bert": W2vBert,
    FIRERED: FireRed,
}
