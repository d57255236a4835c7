"""Speech encoders. A new one is a file with the interface in `base.py`, and a line here."""

from steermoe.models.hub import FIRERED

# By the `model_type` in a base model's config.json. FireRedASR has none, and is known by its files.
ENCODERS = {
    "whisper": "steermoe.models.encoders.whisper:WhisperEncoder",
    "parakeet_ctc": "steermoe.models.encoders.parakeet:Parakeet",
    "parakeet_tdt": "steermoe.models.encoders.parakeet:Parakeet",
    "wav2vec2-bert": "steermoe.models.encoders.w2v_bert:W2vBert",
    FIRERED: "steermoe.models.encoders.firered:FireRed",
}
