import pytest
from tiny import sound

import steermoe
from steermoe import Model, SteerMoEError
from steermoe.chat import prompts_about
from steermoe.manifest import Row
from steermoe.options import DecodeOptions
from steermoe.recordings import Recording


def test_the_llm_gets_audio_tokens_then_the_words_then_the_question(core):
    (prompt,) = prompts_about(core, [Recording(Row.of("x"), sound(0.8), 16000)], ["Who {is} it?"], DecodeOptions())
    words = Model(core).transcribe(sound(0.8), rate=16000).text
    text = core.llm.chat.tokenizer.decode(prompt.after)
    assert len(prompt.audio) == 10
    assert text.index(words) < text.index("Who {is} it?")


def test_answers_are_the_same_every_time(core):
    assert len({Model(core).ask("Why?", max_tokens=20) for _ in range(3)}) == 1


@pytest.mark.parametrize(("question", "message"), [(" ", "is empty"), ("word " * 5000, "shorten it to")])
def test_bad_questions_are_refused(core, question, message):
    with pytest.raises(SteerMoEError, match=message):
        Model(core).ask(question)


def test_a_plain_whisper_only_transcribes(whisper):
    model = steermoe.load(whisper)
    assert model.core.encoder.encode([sound(0.5)]).frames == [1500]
    with pytest.raises(SteerMoEError, match="has no LLM"):
        model.ask("Why?")
    with pytest.raises(SteerMoEError, match="decode with draft"):
        model.transcribe(sound(0.5), rate=16000, decode="joint")
