import pytest
from tiny import build, note_calls, sound, spoken

from steermoe import Model, SteerMoEError
from steermoe.models.decoders.attention import AttentionDecoder, DecoderState
from steermoe.models.decoders.ctc import CTCDecoder
from steermoe.models.search import Hypothesis
from steermoe.store import save_model
from steermoe.transcripts.formats import FORMATS

OPTIONS = {"rate": 16000, "beam": 1, "decode": "draft"}


@pytest.fixture(autouse=True)
def _words_are_found(monkeypatch):
    """A random model may write nothing, which is not translated."""
    for decoder in (AttentionDecoder, CTCDecoder):
        monkeypatch.setattr(decoder, "search", lambda _, clips, *__: [[Hypothesis("ja", -1.0, 2)]] * len(clips.frames))


@pytest.fixture
def translator(monkeypatch):
    """It writes "From de." for a German turn."""

    def translate(_, encoded, languages, beam):
        return [Hypothesis(f"From {language}.", -1.0, 3) for language in languages]

    monkeypatch.setattr(AttentionDecoder, "translate", translate)


def test_whisper_is_given_the_spoken_language_and_the_task(core, monkeypatch):
    calls = note_calls(monkeypatch, DecoderState, "read")
    Model(core).transcribe(sound(1), language="de", translate=True, **OPTIONS)
    config = core.decoder.model.generation_config
    prompt = [config.lang_to_id["<|de|>"], config.task_to_id["translate"], config.no_timestamps_token_id]
    assert [prompt] in [tokens.tolist() for _, tokens in calls]


def test_each_turn_keeps_its_times_and_gets_subtitles(core, translator):
    said, english = (
        Model(core).transcribe(spoken("yes", 31, "no"), language="de", words=True, translate=own, **OPTIONS)
        for own in (False, True)
    )
    assert len(said.segments) == 2
    assert [(own.start, own.end) for own in english.segments] == [(own.start, own.end) for own in said.segments]
    assert (english.text, english.language) == ("From de. From de.", "en")
    assert all(own.start <= word.start <= word.end <= own.end for own in english.segments for word in own.words)
    assert FORMATS["srt"](english).count("From de.") == 2


def test_english_is_only_transcribed(core, translator):
    said, english = (Model(core).transcribe(sound(1), language="en", translate=own, **OPTIONS) for own in (False, True))
    assert said == english


def test_parakeet_has_its_fallback_translate_and_is_refused_without_one(encoders, core, translator, tmp_path):
    save_model(core, tmp_path, "")
    parakeet = build(encoders["parakeet"], None, fallback=str(tmp_path))
    parakeet.decoder.languages = ("de",)
    assert Model(parakeet).transcribe(sound(1), language="de", translate=True, **OPTIONS).text == "From de."
    with pytest.raises(SteerMoEError, match="cannot translate"):
        Model(build(encoders["parakeet"], None)).transcribe(sound(1), translate=True, **OPTIONS)


def test_live_speech_is_not_translated(core):
    with pytest.raises(SteerMoEError, match="not translated"):
        Model(core).session(translate=True)
