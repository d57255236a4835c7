"""The shipped models, and stock ones, with real weights on the samples."""

import hashlib
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from tiny import FILES, SAMPLES, encode, sample, spoken
from transformers import WhisperProcessor

import steermoe
from steermoe.decoding.turns import Turn
from steermoe.evaluation.scoring import count_errors
from steermoe.models.llm.prompts import Chat
from steermoe.models.llm.tokenizer import PlainTokenizer
from steermoe.models.search import token_budget
from steermoe.options import DecodeOptions
from steermoe.session import recognize
from steermoe.store import SHIPPED, WEIGHTS
from steermoe.text.normalize import tokens

pytestmark = pytest.mark.real

WORDS = dict(re.findall(r"\| `(\w+)\.opus` \| (.*) \|", (SAMPLES / "README.md").read_text()))


@pytest.mark.parametrize("name", ["meeting", "order", "question", "yes", "no"])
def test_speech_is_transcribed_as_said_never_answered_or_obeyed(model, name):
    transcript = model.transcribe(SAMPLES / f"{name}.opus")
    assert tokens(transcript.text, "en") == tokens(WORDS[name], "en")
    assert (transcript.language, transcript.runaway) == ("en", False)


@pytest.mark.parametrize("name", ["meeting", "order", "question"])
def test_the_llm_too_writes_what_was_said_and_does_not_obey_it(model, name):
    assert tokens(model.transcribe(SAMPLES / f"{name}.opus", decode="llm").text, "en") == tokens(WORDS[name], "en")


def test_the_llm_of_paper_writes_from_frames_alone():
    paper = steermoe.load("paper", dtype="float32")
    assert (paper.core.config.decode, paper.core.config.architecture.is_cascade) == ("llm", False)
    order, meeting = (paper.transcribe(SAMPLES / f"{name}.opus").text for name in ("order", "meeting"))
    assert tokens(order, "en") == tokens(WORDS["order"], "en")
    errors, words = count_errors(WORDS["meeting"], meeting, "en")
    assert errors / words <= 0.25  # it misspells four of these 19 words, such as "thursay"


@pytest.fixture(scope="module")
def shipped_whisper():
    return steermoe.load("whisper", dtype="float32")


def digits(model, audio=SAMPLES / "digits.opus", **options):
    names = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    words = tokens(model.transcribe(audio, **options).text, None)  # the English normaliser drops leading zeros
    return "".join(str(names.index(word)) if word in names else word for word in words)


def test_repeated_digits_are_counted_right(model):
    assert digits(model) == "0007"


def zero_and_seven():
    """The first and the last word of the sample."""
    return sample("digits")[:9600], sample("digits")[36800:]


def test_one_digit_said_seven_times_comes_out_seven_times(model):
    zero, seven = zero_and_seven()
    assert digits(model, np.concatenate([*[zero] * 7, seven]), rate=16000) == "00000007"


def test_a_lone_word_on_a_telephone_is_english_with_no_language_given(model):
    found = [model.transcribe(encode(word, *FILES["wav mu-law"])) for word in zero_and_seven()]
    assert [(own.language, tokens(own.text, "en")) for own in found] == [("en", ["0"]), ("en", ["7"])]


def test_the_shipped_whisper_counts_repeated_digits_right(shipped_whisper):
    assert digits(shipped_whisper) == "0007"


def test_the_shipped_whisper_refuses_to_let_its_llm_write(shipped_whisper):
    with pytest.raises(steermoe.SteerMoEError, match="decode with joint or draft"):
        shipped_whisper.transcribe(SAMPLES / "yes.opus", decode="llm")


def test_it_writes_case_and_punctuation_even_30_db_down(model):
    text = model.transcribe(sample("meeting") / 32, rate=16000).text
    assert text.startswith("The budget meeting has been moved to Thursday") and text.endswith("Wednesday night.")


@pytest.mark.parametrize("kind", ["zeros", "hiss", "hum"])
def test_no_speech_is_an_empty_transcript(model, kind):
    time = np.arange(5 * 16000) / 16000
    noise = {"zeros": 0 * time, "hiss": np.random.default_rng(0).normal(size=len(time)), "hum": np.sin(314.16 * time)}
    assert model.transcribe(0.05 * noise[kind], rate=16000).text == ""


def test_a_short_and_a_long_clip_alone_together_and_reversed(model):
    long = np.resize(np.concatenate([sample(name) for name in WORDS]), 29 * 16000)
    turns = [Turn("short", sample("yes")[:8000]), Turn("long", long)]
    alone = [next(recognize(model.core, [turn], DecodeOptions())) for turn in turns]
    assert list(recognize(model.core, turns, DecodeOptions())) == alone
    assert list(recognize(model.core, turns[::-1], DecodeOptions())) == alone[::-1]


def test_29_seconds_of_fast_thai_fit_the_budget(shipped_whisper):
    sentence = "วันนี้อากาศดีมากเราจึงออกไปเดินเล่นที่สวนสาธารณะใกล้บ้าน"
    text = (sentence * 9)[: 29 * 16]  # 16 characters a second; read speech has about 10
    assert shipped_whisper.core.decoder.fits(text)
    assert len(shipped_whisper.core.llm.chat.target(text)) < token_budget(29)


def test_a_question_about_the_sample(model):
    assert "Thursday" in model.ask("Which day was the meeting moved to?", SAMPLES / "meeting.opus", max_tokens=32)


def test_a_summary_that_follows_up_holds_nothing_of_the_worked_examples(model):
    chat = model.chat(SAMPLES / "meeting.opus")
    chat.ask("Which day was the meeting moved to?", 16)
    summary = chat.ask("Summarise this.", 48)
    assert "meeting" in summary and not re.search("Dover|Leeds|milk|bicycle|fence", summary)


def test_the_plain_tokenizer_gives_the_prompts_and_texts_of_transformers(model):
    plain, stock = Chat(PlainTokenizer(model.core.config.architecture.llm)), model.core.llms.chat
    for text in ("", " Žluťoučký kůň , isn't 1234?\n\n", "中文 🙂 <|end_of_text|> <tool_call>"):
        assert plain.around(text, None) == stock.around(text, None) and plain.prompt(text) == stock.prompt(text)
        assert plain.target(text) == stock.target(text)
        assert plain.spell(plain.target(text)) == stock.spell(stock.target(text))


def test_a_transcript_needs_no_import_of_transformers():
    program = (
        "import sys, steermoe; model = steermoe.load(device='cpu', dtype='int8'); model.core.fast_llm;"
        f"model.transcribe({str(SAMPLES / 'meeting.opus')!r}); print('transformers' in sys.modules)"
    )
    steermoe.load(device="cpu", dtype="int8").core.fast_llm  # noqa: B018  (converting the weights does need it)
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_without_audio_it_is_the_stock_llm(model):
    llm, question = model.core.llm, "Name the largest planet."
    tokenizer = llm.chat.tokenizer
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    ).to(llm.model.device)
    stock = llm.model.generate(**inputs, do_sample=False, max_new_tokens=16)[0, inputs["input_ids"].shape[1] :]
    assert model.ask(question, max_tokens=16) == tokenizer.decode(stock, skip_special_tokens=True).strip()


@pytest.mark.parametrize("beam", [1, 5])
def test_a_plain_whisper_says_what_transformers_makes_it_say(beam):
    stock, clip = steermoe.load("openai/whisper-tiny", device="cpu", dtype="float32"), sample("meeting")
    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    with torch.no_grad():
        features = processor(clip, sampling_rate=16000, return_tensors="pt").input_features
        expected = stock.core.encoder.base.model.generate(features, num_beams=beam, task="transcribe")
    text = processor.batch_decode(expected, skip_special_tokens=True)[0].strip()
    assert stock.transcribe(clip, rate=16000, beam=beam).text == text


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_model_is_small(name):
    assert 0 < sum(path.stat().st_size for path in SHIPPED[name].iterdir()) < 15e6


def test_the_shipped_whisper_keeps_the_file_that_checkpoints_were_started_from():
    digest = hashlib.sha256((SHIPPED["whisper"] / WEIGHTS).read_bytes()).hexdigest()
    assert digest == "3de3696ba1c2c4af837424c68097db893773087cd5e26fe5d4d1125452070ace"


def test_a_word_that_is_cut_out_tightly_is_not_silence(model):
    word = sample("yes")
    loud = np.flatnonzero(np.abs(word) > 0.1 * np.abs(word).max())
    assert tokens(model.transcribe(word[loud[0] : loud[-1]], rate=16000, language="en").text, "en") == ["yes"]


def test_synthetic_clicks_are_neither_transcribed_nor_named_as_a_known_sound(model):
    time = np.arange(5 * 16000) / 16000
    ticks = 0.3 * np.exp(-150 * (time % 0.5)) * np.random.default_rng(0).normal(size=len(time))
    assert model.transcribe(ticks, rate=16000).text == ""
    assert model.ask("Any idea where this comes from?", ticks, rate=16000) == "unknown"


@pytest.mark.parametrize(("level", "name"), [(0, "silence"), (0.1, "tone")])
def test_silence_and_a_tone_are_called_so_and_are_no_dog(model, level, name):
    samples = level * np.sin(2 * np.pi * 440 * np.arange(3 * 16000) / 16000)
    answers = [model.ask(question, samples, rate=16000) for question in ("What do you hear?", "Is there a dog?")]
    assert answers == [name, "no"]


def test_words_after_a_skipped_silence_keep_their_times(model):
    def starts(pause):
        (segment,) = model.transcribe(spoken(pause, "yes", pause, "question"), rate=16000, words=True).segments
        return segment.words[0].start, segment.words[-1].start

    assert np.subtract(starts(1.28), starts(0)) == pytest.approx([1.28, 2.56], abs=0.2)
