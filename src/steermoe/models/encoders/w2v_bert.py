"""w2v-BERT 2.0 is multilingual and self-supervised. It has no decoder, so only the LLM can read it."""

from collections.abc import Sequence

from torch.nn.utils.rnn import pad_sequence
from transformers import AutoFeatureExtractor, AutoModel
from transformers.masking_utils import create_bidirectional_mask

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.models.config import Base
from steermoe.models.encoders.base import Encoded, Steer, length_mask, run_layers
from steermoe.models.encoders.conformer import Conformer
from steermoe.models.pretrained import frozen, pretrained
from steermoe.runtime.placement import Placement


class W2vBert(Conformer):
    frame_rate = 50.0

    def __init__(self, base: Base, placement: Placement) -> None:
        self.model = frozen(AutoModel, base, placement.exact)
        self.blocks = self.model.encoder.layers
        self.width: int = self.model.encoder.config.hidden_size
        self._extractor = pretrained(AutoFeatureExtractor, base)

    def embed(self, clips: Sequence[Waveform], tail: float) -> Encoded:
        # One clip at a time, since its features are normalised over the clip.
        found = (self._extractor(self._padded(c, tail), sampling_rate=SAMPLE_RATE, return_tensors="pt") for c in clips)
        rows = [own.input_features[0, : own.attention_mask.sum()] for own in found]
        features, frames = (
            pad_sequence(rows, batch_first=True).to(self.model.device, self.model.dtype),
            [*map(len, rows)],
        )
        hidden = self.model.feature_projection(features)[0] * length_mask(frames, features)[..., None]
        return Encoded(hidden, frames, [len(clip) / SAMPLE_RATE for clip in clips])

    def run(self, encoded: Encoded, layers: range, steer: Steer | None) -> Encoded:
        encoder, real = self.model.encoder, encoded.mask.long()
        inputs = {
            "attention_mask": create_bidirectional_mask(encoder.config, encoded.hidden, real),
            "relative_position_embeddings": encoder.embed_positions and encoder.embed_positions(encoded.hidden),
            "conv_attention_mask": real,
        }
        hidden = run_layers(self.blocks, layers, steer, encoded.hidden, **inputs)
        return Encoded(hidden, encoded.frames, encoded.seconds)
