"""The shipped model, and stock Whisper, with real weights on the samples."""

import re

import numpy as np
import pytest
import torch
from steermoe.decoding.pipeline import recognize
from tiny import SAMPLES, sample
from transformers import WhisperProcessor

import steermoe
from steermoe.decoding.turns import Turn
from steermoe.models.search import token_budget
from steermoe.options import DecodeOptions
from steermoe.store import SHIPPED
from steermoe.text.normalize import tokens

pytestmark = pytest.mark.real

WORDS = dict(re.findall(r"\| `(\w+)\.opus` \| (.*) \|", (SAMPLES / "README.md").read_text()))


@pytest.mark.parametrize("name", ["meeting", "order", "question", "yes", "no"])
def test_speech_is_transcribed_as_said_never_answered_or_obeyed(model, name):
    transcript = model.transcribe(SAMPLES / f"{name}.opus")
    assert tokens(transcript.text, "en") == tokens(WORDS[name], "en")
    assert (transcript.language, transcript.runaway) == ("en", False)


def test_repeated_digits_are_counted_right(model):
    assert "".join(tokens(model.transcribe(SAMPLES / "digits.opus").text, "en")) == "0007"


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
    alone = [next(recognize(model.network, [turn], DecodeOptions())) for turn in turns]
    assert list(recognize(model.network, turns, DecodeOptions())) == alone
    assert list(recognize(model.network, turns[::-1], DecodeOptions())) == alone[::-1]


def test_29_seconds_of_fast_thai_fit_the_budget(model):
    sentence = "วันนี้อากาศดีมากเราจึงออกไปเดินเล่นที่สวนสาธารณะใกล้บ้าน"
    text = (sentence * 9)[: 29 * 16]  # 16 characters a second; read speech has about 10
    assert model.network.decoder.fits(text)
    assert len(model.network.llm.chat.target(text)) < token_budget(29)


def test_a_question_about_the_sample(model):
    assert "Thursday" in model.ask("Which day was the meeting moved to?", SAMPLES / "meeting.opus", max_tokens=32)


def test_without_audio_it_is_the_stock_llm(model):
    llm, question = model.network.llm, "Name the largest planet."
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
        expected = stock.network.encoder.base.model.generate(features, num_beams=beam, task="transcribe")
    text = processor.batch_decode(expected, skip_special_tokens=True)[0].strip()
    assert stock.transcribe(clip, rate=16000, beam=beam).text == text


def test_the_shipped_model_is_small():
    assert 0 < sum(path.stat().st_size for path in SHIPPED.iterdir()) < 15e6


def test_a_word_that_is_cut_out_tightly_is_not_silence(model):
    word = sample("yes")
    loud = np.flatnonzero(np.abs(word) > 0.1 * np.abs(word).max())
    assert tokens(model.transcribe(word[loud[0] : loud[-1]], rate=16000, language="en").text, "en") == ["yes"]


def test_the_ticks_of_a_clock_are_named_and_not_transcribed(model):
    time = np.arange(5 * 16000) / 16000
    ticks = 0.3 * np.exp(-150 * (time % 0.5)) * np.random.default_rng(0).normal(size=len(time))
    assert model.transcribe(ticks, rate=16000).text == ""
    assert model.ask("Any idea where this comes from?", ticks, rate=16000) == "clock tick"
