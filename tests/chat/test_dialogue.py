import pytest
from tiny import build, note_calls, save_llm, sound

import steermoe
from steermoe import Model, Segment, SteerMoEError, Transcript
from steermoe.chat.dialogue import NOTE, Conversation, Said, compose, reply, text_of
from steermoe.chat.examples import ON_SPEECH, about_speech
from steermoe.chat.excerpts import GAP
from steermoe.chat.hearing import Heard
from steermoe.chat.writers import Ending, Piece, Settings
from steermoe.transcripts.formats import FORMATS
from steermoe.transcripts.reading import read_transcript

TEXTS = [f"This is item {index} of the agenda." for index in range(1000)]
TEXTS[613] = "The password is swordfish."
MEETING = Heard([Segment(5 * index, 5 * index + 4, text, "en") for index, text in enumerate(TEXTS)])


class Echo:
    """An LLM that counts characters, notes its prompts, and gives one answer."""

    hears, limit, count = False, 4000, len

    def __init__(self, answer):
        self.answer, self.prompts = answer, []

    def size(self, messages):
        return sum(len(message.text) for message in messages)

    def write(self, messages, settings):
        assert self.size(messages) <= self.limit
        self.prompts.append([message.text for message in messages])
        return iter([Piece(self.answer), Piece("", Ending(False, 0, 0))])


def test_the_llm_gets_audio_tokens_then_the_words_then_the_question(core, monkeypatch):
    calls = note_calls(monkeypatch, core.llm, "writing")
    Model(core).ask("Who {is} it?", sound(0.8), rate=16000, max_tokens=1)
    (prompt,), words = calls[-1][0], Model(core).transcribe(sound(0.8), rate=16000).text
    text = core.llm.chat.tokenizer.decode(prompt.after)
    assert len(prompt.audio) == 10
    assert text.index(words) < text.index("Who {is} it?")


def test_a_transcript_that_does_not_fit_gives_what_was_asked_about_and_its_time_is_cited():
    answer = Conversation(llm := Echo("It is swordfish."), [MEETING]).ask("Which password?")
    ((*_, prompt),) = llm.prompts
    assert all(part in prompt for part in ("swordfish", "item 612 ", "item 0 ", "item 512 ", GAP))
    assert answer == "It is swordfish.\n\n[51:05]"


def test_a_summary_reads_every_turn():
    Conversation(llm := Echo("A note."), [MEETING]).ask("Summarise, please.")
    *parts, last = (prompt for *_, prompt in llm.prompts)
    assert all(part.endswith(NOTE) for part in parts) and last.count("A note.") == len(parts)
    assert all("".join(parts).count(text) == 1 for text in TEXTS)


def test_a_follow_up_has_the_recording_once_and_the_answer_before():
    chat = Conversation(llm := Echo("Ann."), [Heard([Segment(0, 1, "Ann is here.", "en")])])
    assert [chat.ask("Who?"), chat.ask("Where?")] == ["Ann.", "Ann."]
    assert llm.prompts[1] == [*llm.prompts[0][:-1], "Who?", "Ann.", about_speech("Ann is here.", "Where?")]


@pytest.mark.parametrize(("taught", "limit", "shown"), [(False, 4000, ON_SPEECH), (True, 4000, []), (False, 600, [])])
def test_worked_examples_follow_the_system_message_if_they_fit_and_no_prompt_was_trained(taught, limit, shown):
    dialogue = [Said("system", "Be brief."), Said("user", "Who?", [Heard(MEETING.segments[:1], taught=taught)])]
    first, *examples, last = compose(Echo(""), dialogue, limit)
    assert (first.text, examples) == ("Be brief.", shown) and TEXTS[0] in last.text


def test_a_saved_transcript_is_asked_about_without_the_encoder(core, tmp_path, monkeypatch):
    transcript, path = Transcript("a", tuple(MEETING.segments[:2])), tmp_path / "a.json"
    path.write_text("\ufeff" + FORMATS["json"](transcript), encoding="utf-8")
    monkeypatch.setattr(core, "encoder", None)
    assert read_transcript(path, "utf-8-sig").segments == transcript.segments
    assert Model(core).ask("What?", transcript, max_tokens=9) != Model(core).ask("What?", max_tokens=9)
    path.write_text(FORMATS["txt"](transcript))
    with pytest.raises(SteerMoEError, match="in the format json"):
        read_transcript(path, "utf-8")


def test_another_llm_gets_text_alone(core, tmp_path, monkeypatch):
    model = Model(core, save_llm(tmp_path, "gemma"))
    calls = note_calls(monkeypatch, model.writer.llm, "writing")
    model.ask("Who?", sound(0.8), rate=16000, max_tokens=1)
    (prompt,), words = calls[0][0], model.transcribe(sound(0.8), rate=16000).text
    assert prompt.audio is None and words in model.writer.llm.chat.tokenizer.decode(prompt.before)


def test_answers_that_are_asked_for_together_share_a_batch_and_are_what_they_are_alone(core, monkeypatch):
    writer, asked = Model(core).writer, [("Why?", 20), ("And who else was there?", 5), ("No?", 12)]
    alone = [Model(core).ask(question, max_tokens=most) for question, most in asked]
    calls = note_calls(monkeypatch, core.llm, "writing")
    replies = [reply(writer, [Said("user", question)], Settings(most)) for question, most in [*asked, ("Left.", 99)]]
    next(replies.pop())
    assert [*map(text_of, replies)] == alone and len(calls) == 1


def test_a_second_question_does_not_read_the_transcript_again_and_gets_the_same_answer(core, whisper, llm):
    transcript, fresh = Transcript("a", tuple(MEETING.segments[:9])), Model(build(whisper, llm))
    Model(core).ask("Who?", transcript, max_tokens=9)
    read = []
    with core.llm.layers[0].register_forward_pre_hook(lambda _, inputs: read.append(inputs[0].shape[1])):
        answer = Model(core).ask("And when?", transcript, max_tokens=9)
    assert answer == fresh.ask("And when?", transcript, max_tokens=9) and sum(read) < 2 * len(TEXTS[0])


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


def test_plain_text_meets_the_stock_llm_beside_a_question_about_audio(whisper, llm):
    core = build(whisper, llm, llm_lora=2)
    for parameter in core.aligner.llm_lora.parameters():
        parameter.data.normal_(0, 0.3)
    writer, heard = Model(core).writer, Heard([], core.projector(core.encoder.encode([sound(0.5)]))[0].detach())
    plain, _ = (reply(writer, [Said("user", "Why?", own)], Settings(12)) for own in ([], [heard]))
    assert text_of(plain) == Model(core).ask("Why?", max_tokens=12)
