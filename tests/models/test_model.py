"""A model's fallback, for the languages that its decoder lacks."""

import pytest
import torch
from tiny import build, first_passes, save_llm, sound

from steermoe import Model, SteerMoEError
from steermoe.chat.hearing import hear_recordings
from steermoe.decoding.turns import Turn
from steermoe.manifest import Row
from steermoe.models.language_id import OTHER, LanguageIdentifier
from steermoe.options import DecodeOptions
from steermoe.recordings import Recording


def european_with(encoders, llm, folder):
    return build(encoders["tdt"], llm, skills=("draft",), language_layer=1, fallback=str(folder))


@pytest.fixture
def european(encoders, llm, folder):
    return european_with(encoders, llm, folder)


def heard_by(core):
    return hear_recordings(core, [Recording(Row.of("x"), sound(0.8), 16000)], DecodeOptions(language="en"))[0]


def silence(core):
    core.decoder.model.joint.head.bias[core.decoder.blank] = 99


@pytest.mark.parametrize("language", ["de", "fr,en"])
def test_it_is_not_loaded_for_a_native_language(european, language):
    assert Model(european).transcribe(sound(1), rate=16000, language=language).text
    assert heard_by(european).audio is None
    assert "_fallback" not in vars(european)


def test_it_gets_the_turns_in_a_language_that_the_decoder_lacks(european, core):
    turns = [Turn(code, sound(1), (code,)) for code in ("de", "th", "fr", "zh")]
    found = first_passes(european, turns)
    assert [first.language for first in found] == ["de", "th", "fr", "zh"]
    assert [first.model for first in found] == [european, european.fallback] * 2
    ours, theirs = (
        Model(side).transcribe(sound(1), rate=16000, language="th", words=True) for side in (european, core)
    )
    assert ours == theirs and ours.text


@pytest.mark.parametrize(("seconds", "foreign", "asked"), [(0.5, 0.6, False), (4, 0.1, False), (4, 0.6, True)])
def test_it_is_not_asked_about_a_lone_word_or_a_slight_accent(european, monkeypatch, seconds, foreign, asked):
    european.identifier = LanguageIdentifier(("en", "th", OTHER), 2, european.encoder.base.width)
    scores = torch.tensor([1 - foreign, foreign, 1e-6]).log()
    monkeypatch.setattr(european.identifier, "forward", lambda frames, *_: scores.expand(len(frames), -1))
    (first,) = first_passes(european, [Turn("", sound(seconds))], beam=1)
    assert ("_fallback" in vars(european)) == asked and (asked or first.language == "en")


def test_a_language_that_neither_knows_is_refused_without_loading_it(european):
    with pytest.raises(SteerMoEError, match=r"'ko': choose from .*fr.*th"):
        Model(european).transcribe(sound(1), rate=16000, language="ko")
    assert "_fallback" not in vars(european)


def test_it_shares_the_llm_if_that_is_the_same_and_stock(european, encoders, llm, folder, tmp_path):
    assert european.fallback.llm is european.llm
    other = european_with(encoders, save_llm(tmp_path / "other", "qwen2"), folder)
    tuned = build(encoders["tdt"], llm, llm_lora=1, fallback=str(folder))
    assert other.fallback.llm is not other.llm and tuned.fallback.llm is not tuned.llm


def test_it_gives_the_llm_its_audio_tokens_for_a_clip_without_words(european, core):
    silence(european)
    assert torch.equal(heard_by(european).audio, heard_by(core).audio)
    assert Model(european).ask("What?", sound(0.8), rate=16000, language="en", max_tokens=5)


def test_audio_tokens_for_another_llm_are_not_used(encoders, folder, tmp_path):
    other = european_with(encoders, save_llm(tmp_path / "other", "qwen2"), folder)
    silence(other)
    with pytest.raises(SteerMoEError, match="has no speech"):
        Model(other).ask("What?", sound(0.8), rate=16000, language="en")
