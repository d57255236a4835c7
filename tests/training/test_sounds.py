import numpy as np
import pytest
from tiny import encode, hiss, note_calls, sound, write_lines

import steermoe
from steermoe.chat.dialogue import Conversation
from steermoe.chat.hearing import Recognised, hear
from steermoe.decoding.turns import Turn
from steermoe.store import SOUNDS, WEIGHTS, find_model

MAKERS = {
    "hum": lambda seed: sound(0.5, 0) + hiss(0.5, seed) / 50,
    "hiss": lambda seed: hiss(0.5, seed),
    "unknown": lambda seed: hiss(0.5, seed) * np.float32(np.arange(8000) < 400),
}


@pytest.fixture
def fit(folder, tmp_path):
    def run(names):
        rows = []
        for name, seed in ((name, seed) for name in names for seed in range(8)):
            (tmp_path / f"{name}{seed}.wav").write_bytes(encode(MAKERS[name](seed)))
            rows.append({"audio": f"{name}{seed}.wav", "question": "What is it?", "answer": name})
        manifest, overrides = write_lines(tmp_path / "sounds.jsonl", rows), [f"start={folder}", "sound_probe=2"]
        return steermoe.train("whisper-sounds", manifest, output=tmp_path / "run", overrides=overrides).folder

    return run


def test_a_clip_without_speech_is_named_in_text_or_called_unknown(fit, folder, monkeypatch):
    trained = fit(MAKERS)
    assert (trained / WEIGHTS).read_bytes() == (folder / WEIGHTS).read_bytes()
    model = steermoe.load(trained)
    heard = hear(model.core, [Recognised("a", [], Turn("a", make(99))) for make in MAKERS.values()], False)
    assert [(own.sound, own.audio) for own in heard] == [(name, None) for name in MAKERS]
    calls = note_calls(monkeypatch, model.core.llm, "writing")
    Conversation(model.writer, heard[:1]).ask("Which?", 1)
    assert '"hum". Which?' in model.core.llm.chat.tokenizer.decode(calls[0][0][0].before)


def test_the_classifier_lasts_until_audio_tokens_are_trained_for_questions(fit, train):
    start = fit(MAKERS)
    shape = [f"start={start}", f"model.experts={find_model(start)[0].architecture.experts}"]
    steered = train("steered", *shape, "stages.read.steps=0").folder
    assert (steered / SOUNDS).read_bytes() == (start / SOUNDS).read_bytes()
    assert find_model(train("taught", *shape).folder)[0].sounds == ()


def test_one_sound_is_too_few(fit):
    with pytest.raises(steermoe.SteerMoEError, match="two or more sounds"):
        fit(["hum", "unknown"])
