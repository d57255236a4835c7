"""A new decoder is one class and one entry. This one reads w2v-BERT, which has neither a decoder nor a tokenizer."""

import sys

import pytest
import torch
from tiny import build, sound

from steermoe import Model, SteerMoEError
from steermoe.models.decoders import DECODERS
from steermoe.models.decoders.base import Alignment, Decoder
from steermoe.models.search import Hypothesis

LETTERS = "abcdefgh"


class OneLetter(Decoder):
    """Each clip is the letter of its largest channel."""

    def tokenize(self, text):
        return [LETTERS.index(symbol) for symbol in text if symbol in LETTERS]

    def spell(self, tokens):
        return "".join(LETTERS[token] for token in tokens)

    def _logprobs(self, encoded):
        return encoded.hidden[:, 0, : len(LETTERS)].log_softmax(-1)

    def search(self, encoded, languages, beam, biases=None):
        best = self._logprobs(encoded).max(-1)
        return [[Hypothesis(LETTERS[index], value.item(), 1)] for value, index in zip(*best, strict=True)]

    def score(self, encoded, texts, languages):
        return torch.stack(
            [row[self.tokenize(text)].sum() for row, text in zip(self._logprobs(encoded), texts, strict=True)]
        )

    def align(self, encoded, texts, languages):
        scores = self.score(encoded, texts, languages).tolist()
        return [Alignment([0], [0, frames], [score]) for frames, score in zip(encoded.frames, scores, strict=True)]


def test_a_toy_decoder_transcribes_times_its_words_and_trains_steering(encoders, monkeypatch):
    monkeypatch.setitem(sys.modules, "toy", sys.modules[__name__])
    monkeypatch.setitem(DECODERS, "wav2vec2-bert", "toy:OneLetter")
    core = build(encoders["w2v-bert"], None)
    (segment,) = Model(core).transcribe(sound(1), rate=16000, decode="draft", words=True).segments
    assert segment.text in LETTERS and [word.text for word in segment.words] == [segment.text]
    encoded = core.encoder.encode([sound(1)])
    core.decoder.loss(encoded, ["a"], ["en"], None)[0].sum().backward()
    assert core.aligner.steering.vectors.grad.any()
    with pytest.raises(SteerMoEError, match="no loss `window`"):
        core.decoder.loss(encoded, ["a"], ["en"], encoded)
