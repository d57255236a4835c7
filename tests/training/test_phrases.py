import random

import numpy as np
import pytest
from tiny import encode, note_calls, sound, write_lines

from steermoe.decoding.turns import Turn
from steermoe.models.decoders.base import Alignment
from steermoe.models.decoders.transducer import TransducerDecoder
from steermoe.training import phrases, run
from steermoe.training.phrases import LONGEST, _level, as_sentence, cuts, draw_phrases

# Three words, with a pause from 0.5 to 0.7 s and none between the last two.
SPEECH = np.concatenate([sound(0.5), np.zeros(3200, "f"), sound(1.3, 1)])


def test_a_cut_goes_to_the_pause_near_a_word_and_is_not_made_without_one():
    alignment = Alignment([0, 3, 7], [0, 5, 14, 20], [0.0] * 3)
    found = cuts(_level(Turn("", SPEECH)), "one two three", alignment, frame_rate=10)
    assert found == {0: 0, 1: pytest.approx(0.6, abs=0.08), 3: 2}


def test_phrases_have_a_fit_length_and_few_words_are_likelier_than_many():
    moments = {0: 0.0, 1: 0.1, 2: 1.0, 3: 2.0, 4: 3.0, 5: 4.0}
    level = np.ones(400)
    every = draw_phrases(moments, level, 99, random.Random(0))
    assert len(set(every)) == len(every) == 12
    assert all(0.1 < one.end - one.start <= LONGEST and one.start == moments[one.first] for one in every)
    drawn = [one for seed in range(300) for one in draw_phrases(moments, level, 2, random.Random(seed))]
    words = np.bincount([one.stop - one.first for one in drawn])
    assert len(drawn) == 600 and words[1] > 1.3 * words[2]
    assert draw_phrases({0: 0.0, 1: 1.0}, np.arange(100) < 10, 9, random.Random(0)) == []  # it is nearly all silence


@pytest.mark.parametrize(
    ("words", "sentence"),
    [
        ("and then,", "And then."),
        ('"really?"', "Really?"),
        ("— über 5%", "Über 5%."),
        ("42 more", "42 more."),
        ("—", ""),
    ],
)
def test_a_phrase_is_written_as_a_sentence(words, sentence):
    assert as_sentence(words.split()) == sentence


def test_a_run_trains_on_the_phrases_that_pass_the_check(train, encoders, manifest, tmp_path, monkeypatch):
    (tmp_path / "speech.wav").write_bytes(encode(np.concatenate([sound(1, 2), SPEECH])))
    row = {"audio": "speech.wav", "start": 1, "duration": 2, "text": "One two three.", "language": "en"}
    write_lines(manifest, [row])
    # A random decoder can neither align nor tell which reading fits, so it is given both.
    monkeypatch.setattr(phrases, "cuts", lambda *_: {0: 0.0, 1: 0.6, 3: 2.0})
    original = TransducerDecoder.score

    def score(decoder, encoded, texts, languages):
        found = original(decoder, encoded, texts, languages)
        return found + found.new_tensor([1e4 * (text in ("One.", "Two.")) for text in texts])

    monkeypatch.setattr(TransducerDecoder, "score", score)
    trainers = note_calls(monkeypatch, run, "Trainer")
    settings = [f"model.encoder={encoders['tdt']}", "stages.read.steps=0", "data.phrases=9", "data.restyle=false"]
    train("model", *settings)
    found = {clip.text: (clip.row.start, clip.row.duration) for clip in trainers[0][2] if clip.cropped}
    assert found["One."] == pytest.approx((1, 0.6)) and "Two three." not in found
