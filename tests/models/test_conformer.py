import itertools
import math
from collections import defaultdict

import pytest
import torch
from tiny import build, sound

import steermoe
from steermoe.models.decoders.ctc import prefix_search

KINDS = ["parakeet", "w2v-bert"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_encodes_as_its_clips_do_alone(encoders, llm, kind):
    network = build(encoders[kind], llm)
    clips = [sound(samples / 16000, samples) for samples in (1, 1279, 2561, 16_000, 16_161, 40_000)]
    for clip, tokens in zip(clips, network.projector(network.encoder.encode(clips)), strict=True):
        torch.testing.assert_close(tokens, network.projector(network.encoder.encode([clip]))[0], atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_steering_acts_and_leaves_nothing_behind(encoders, kind):
    network, clips = build(encoders[kind], None), [sound(1)]
    stock = network.encoder.encode_stock(clips)
    assert stock.frames[0] == pytest.approx(network.encoder.frame_rate, abs=1)
    assert not torch.allclose(network.encoder.encode(clips).hidden, stock.hidden, atol=1e-2)
    assert torch.equal(network.encoder.encode_stock(clips).hidden, stock.hidden)


def test_the_stock_encoder_has_no_lora(whisper):
    network, clips = build(whisper, None, experts=0, lora=2, window=True), [sound(1)]
    stock = network.encoder.encode_stock(clips).hidden
    for weight in network.aligner.lora.parameters():
        weight.data += 0.1
    assert torch.equal(network.encoder.encode_stock(clips).hidden, stock)
    assert not torch.allclose(network.encoder.encode(clips).hidden, stock, atol=1e-2)


def test_prefix_search_sums_over_alignments():
    torch.manual_seed(0)
    logprobs, exact = torch.randn(5, 3).log_softmax(-1), defaultdict(float)
    for path in itertools.product(range(3), repeat=5):
        words = tuple(token for token, _ in itertools.groupby(path) if token != 0)
        exact[words] += logprobs[range(5), path].sum().exp().item()
    found = prefix_search(logprobs, blank=0, beam=99)
    assert {words: math.exp(logprob) for words, logprob in found} == pytest.approx(exact, rel=1e-4)
    assert found[0][0] == max(exact, key=exact.get)


def test_a_plain_parakeet_transcribes_and_a_plain_w2v_bert_cannot(encoders):
    assert steermoe.load(encoders["parakeet"]).transcribe(sound(1), rate=16000).language == "en"
    with pytest.raises(steermoe.SteerMoEError, match="has no head"):
        steermoe.load(encoders["w2v-bert"]).transcribe(sound(1), rate=16000)
