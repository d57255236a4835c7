"""The encoders' own decoders. A new one is a file with a subclass of `base.Decoder`, and a line here."""

# By the `model_type` in a base model's config.json. An encoder that has no line here is read by the LLM alone.
DECODERS = {
    "whisper": "steermoe.models.decoders.attention:AttentionDecoder",
    "parakeet_ctc": "steermoe.models.decoders.ctc:CTCDecoder",
    "parakeet_tdt": "steermoe.models.decoders.transducer:TransducerDecoder",
}
