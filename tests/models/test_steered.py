"""Steering that the turn's language selects."""

import pytest
import torch
from tiny import build, first_passes, sound, spoken

from steermoe import SteerMoEError
from steermoe.decoding.turns import Turn

CLIPS = [sound(1.2), sound(0.5, 1), sound(0.9, 2), sound(0.7, 3)]


@pytest.fixture
def core(encoders):
    """German and French are trained."""
    core = build(encoders["tdt"], None, language_layer=1)
    steering = core.aligner.steering
    steering.language_vectors.data.normal_(0, 5)
    steering.language_gates.data.normal_()
    steering.trained[steering.indices(["de", "fr"])] = 1
    return core


@pytest.mark.parametrize("language", ["en", "th", None])
def test_an_untrained_language_gets_exactly_the_stock_encoders_frames(core, language):
    assert torch.equal(core.encoder.encode(CLIPS[:1], [language]).hidden, core.encoder.encode_stock(CLIPS[:1]).hidden)


def test_each_trained_language_gets_its_own(core):
    german, french, stock = (core.encoder.encode(CLIPS[:1], [code]).hidden for code in ("de", "fr", None))
    assert not any(torch.allclose(*pair, atol=1e-2) for pair in [(german, french), (german, stock), (french, stock)])


def test_languages_in_one_batch_do_not_affect_each_other(core):
    languages = ["de", "en", "fr", None]
    for clip, language, found in zip(CLIPS, languages, core.encoder.encode(CLIPS, languages).split(), strict=True):
        torch.testing.assert_close(found.hidden, core.encoder.encode([clip], [language]).hidden, atol=1e-3, rtol=0)


def test_a_turn_is_steered_by_its_language(core):
    for first in first_passes(core, [Turn("", CLIPS[0], (code,)) for code in ("de", "en")]):
        wanted = core.encoder.encode(CLIPS[:1], first.turn.languages).hidden
        torch.testing.assert_close(first.encoded.hidden, wanted, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("kind", "layer"), [("tdt", 2), ("w2v-bert", 1)])
def test_it_needs_a_decoder_and_layers_to_steer(encoders, kind, layer):
    with pytest.raises(SteerMoEError, match="language_layer needs"):
        build(encoders[kind], None, language_layer=layer)


def test_silence_is_skipped_for_transcripts_alone_and_frames_keep_their_places(encoders):
    encoder = build(encoders["tdt"], None, language_layer=1, skip_silence=True).encoder
    clips = [spoken(2, "yes", 2, "yes"), CLIPS[0]]
    whole, short = encoder.encode(clips), encoder.upper(encoder.lower(clips, transcribing=True), [None, None])
    assert short.frames[0] < whole.frames[0] - 3 * encoder.frame_rate and short.frames[1] == whole.frames[1]
    paused, steady = short.places()
    assert 1.5 < paused[0] / encoder.frame_rate < 2.2 and 1.5 < max(paused[1:] - paused[:-1]) / encoder.frame_rate < 3
    assert steady.tolist() == whole.places()[1].tolist()
