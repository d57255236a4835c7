"""The encoders' own decoders. A new one is a file with a subclass of `base.Decoder`, and a line here."""

from steermoe.models.decoders.attention import AttentionDecoder
from steermoe.models.decoders.base import Decoder
from steermoe.models.decoders.ctc import CTCDecoder
from steermoe.models.decoders.transducer import TransducerDecoder

# By the `model_type` in a base model's config.json. An encoder that has no line here is read by the LLM alone.
DECODERS: dict[str, type[Decoder]] = {
    "whisper": AttentionDecoder,
    "parakeet_ctc": CTCDecoder,
    "parakeet_tdt": TransducerDecoder,
}
