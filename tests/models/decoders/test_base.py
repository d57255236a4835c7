"""What every decoder promises."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from tiny import build, sound

from steermoe.models.decoders.base import monotonic
from steermoe.models.prefix_tree import UNBIASED, prefix_tree

CLIPS = [sound(1.5), sound(0.6, 5), sound(1.0, 10)]
TEXTS, LANGUAGES = ["one two", "hi", ""], ["en"] * 3


@pytest.fixture(scope="module", params=["whisper", "parakeet", "tdt"])
def core(encoders, request):
    return build(encoders[request.param], None)


@pytest.fixture
def encoded(core):
    with torch.no_grad():
        return core.encoder.encode(CLIPS)


@pytest.mark.parametrize("beam", [1, 3])
def test_a_batch_is_searched_as_its_clips_are_alone(core, encoded, beam):
    together = core.decoder.search(encoded, LANGUAGES, beam)
    assert len({found[0].text for found in together}) == 3
    assert (max(map(len, together)) > 1) == (beam > 1)
    for clip, found in zip(encoded.split(), together, strict=True):
        (alone,) = core.decoder.search(clip, ["en"], beam)
        assert [one.text for one in found] == [one.text for one in alone]
        assert [one.logprob for one in found] == pytest.approx([one.logprob for one in alone], abs=1e-2)
        scores = [one.score_against(found[0]) for one in found]
        assert scores == sorted(scores, reverse=True) and 0 < found[0].confidence <= 1


def test_a_score_is_a_log_probability_that_no_other_clip_affects(core, encoded):
    scores = core.decoder.score(encoded, TEXTS, LANGUAGES)
    alone = [core.decoder.score(clip, [text], ["en"]) for clip, text in zip(encoded.split(), TEXTS, strict=True)]
    torch.testing.assert_close(scores, torch.cat(alone), atol=1e-3, rtol=0)
    assert scores.isfinite().all() and (scores < 0).all()
    assert not torch.isclose(scores, core.decoder.score(encoded, ["two one", "ho", "a"], LANGUAGES)).any()


@pytest.mark.parametrize("texts", [TEXTS, ["one two three four", "five six", "a"]])
def test_tokens_are_aligned_in_order_inside_their_clip_with_confidences(core, encoded, texts):
    alignments = core.decoder.align(encoded, texts, LANGUAGES)
    for text, found, frames in zip(texts, alignments, encoded.frames, strict=True):
        assert len(found.offsets) == len(found.logprobs) == len(found.frames) - 1 == len(core.decoder.tokenize(text))
        assert found.frames == sorted(found.frames) and 0 <= found.frames[0] <= found.frames[-1] <= frames
        assert found.offsets == sorted(found.offsets) and all(0 <= at < len(text) for at in found.offsets)
        assert all(-math.inf < logprob < 0 for logprob in found.logprobs)
    assert alignments[0].frames[0] < alignments[0].frames[-1]


def test_a_step_against_the_gradient_of_the_loss_lowers_it_and_padding_gets_none(core, encoded):
    def loss():
        encoded.memo.clear()
        costs, divergence = core.decoder.loss(encoded, TEXTS, LANGUAGES, None)
        assert divergence is None
        return costs.sum()

    encoded.hidden.requires_grad_()
    (gradient,) = torch.autograd.grad(before := loss(), encoded.hidden)
    assert not gradient[~encoded.mask].any() and gradient.flatten(1).any(1).all()
    encoded.hidden.data -= 0.05 * gradient / gradient.norm()
    assert loss() < before


def test_the_window_loss_is_zero_for_an_unsteered_encoder(core):
    def divergence(encoded):
        return core.decoder.loss(encoded, TEXTS, LANGUAGES, core.encoder.encode_stock(CLIPS))[1]

    unsteered = divergence(core.encoder.encode_stock(CLIPS))
    assert len(unsteered) and unsteered.abs().max() < 1e-5
    assert divergence(core.encoder.encode(CLIPS)).sum() > 1e-3


def test_a_biased_search_finds_a_phrase_that_the_plain_one_does_not(core, encoded):
    tree = prefix_tree([(core.decoder.tokenize("zoq"), 9.0)])
    plain = core.decoder.search(encoded, LANGUAGES, 3)
    biased = core.decoder.search(encoded, LANGUAGES, 3, [tree, UNBIASED, UNBIASED])
    assert not any("zoq" in found.text for found in plain[0])
    assert "zoq" in biased[0][0].text
    assert biased[0][0].score_against(plain[0][0]) < 0  # the bonus is no part of the log-probability
    assert [found[0].text for found in biased[1:]] == [found[0].text for found in plain[1:]]


@given(arrays(np.float64, st.tuples(st.integers(2, 4), st.integers(1, 5)), elements=st.integers(-5, 5)))
def test_the_alignment_is_the_best_of_all_in_order(affinity):
    rows, frames = affinity.shape

    def worth(starts):
        return sum(row[a:b].sum() for row, a, b in zip(affinity, starts, [*starts[1:], frames], strict=True))

    every = itertools.combinations_with_replacement(range(frames + 1), rows - 1)
    assert worth(monotonic(torch.tensor(affinity))) == max(worth([0, *starts]) for starts in every)
