import pytest
from tiny import sound

import steermoe
from steermoe import Model, SteerMoEError
from steermoe.chat import prompts_about
from steermoe.manifest import Row
from steermoe.options import DecodeOptions
from steermoe.recordings import Recording


def test_the_llm_gets_audio_tokens_then_the_words_then_the_question(network):
    (prompt,) = prompts_about(network, [Recording(Row.of("x"), sound(0.8), 16000)], ["Who {is} it?"], DecodeOptions())
    words = Model(network).transcribe(sound(0.8), rate=16000).text
    text = network.llm.chat.tokenizer.decode(prompt.after)
    assert len(prompt.audio) == 10
    assert text.index(words) < text.index("Who {is} it?")


def test_answers_are_the_same_every_time(network):
    assert len({Model(network).ask("Why?", max_tokens=20) for _ in range(3)}) == 1


@pytest.mark.parametrize(("question", "message"), [(" ", "is empty"), ("word " * 5000, "shorten it to")])
def test_bad_questions_are_refused(network, question, message):
    with pytest.raises(SteerMoEError, match=message):
        Model(network).ask(question)


def test_a_plain_whisper_only_transcribes(whisper):
    model = steermoe.load(whisper)
    assert model.network.encoder.encode([sound(0.5)]).frames == [1500]
    with pytest.raises(SteerMoEError, match="has no LLM"):
        model.ask("Why?")
    with pytest.raises(SteerMoEError, match="decode with draft"):
        model.transcribe(sound(0.5), rate=16000, decode="joint")
