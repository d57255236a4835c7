import unicodedata

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import write_lines

import steermoe
from steermoe.evaluation.scoring import count_errors, score_texts
from steermoe.manifest import Labels

SENTENCE = st.lists(st.sampled_from(["vis", "boot", "zee", "wrak"]), min_size=1, max_size=12).map(" ".join)


@given(SENTENCE, SENTENCE)
def test_it_agrees_with_jiwer(reference, hypothesis):
    errors, total = count_errors(reference, hypothesis, "nl")
    assert errors / total == pytest.approx(jiwer.wer(reference, hypothesis))
    score = score_texts([Labels(utt_id="x", text=reference, language="nl")], {"x": hypothesis})
    assert score.cer.error_rate == pytest.approx(jiwer.cer(reference, hypothesis))


def test_each_language_has_its_measure_and_its_characters():
    said = {"nl": "de vis", "ja": "ねこ", "zh": "我用 new phone"}
    rows = [Labels(utt_id=language, text=text, language=language) for language, text in said.items()]
    score = score_texts(rows, {"nl": "de vos", "ja": "ねこ", "zh": "我 new phone"})
    found = {name: (r.measure, r.errors, r.tokens, r.cer.errors, r.cer.tokens) for name, r in score.languages.items()}
    assert found == {"nl": ("WER", 1, 2, 1, 6), "ja": ("CER", 0, 2, 0, 2), "zh": ("MER", 1, 4, 1, 11)}


@pytest.mark.parametrize(
    ("reference", "hypothesis", "language", "expected"),
    [
        ("MISTER HALE IS TWENTY ONE", "Mr. Hale is 21.", "en", (0, 4)),
        ("eenentwintig vissen", "21 vissen!", "nl", (0, 2)),
        ("tausend Euro", "tausend euro", "de", (0, 2)),
        ("一九八四年有二十人", "1984年有20人", "zh", (0, 9)),
        ("汉语", "漢語", "zh", (0, 2)),
        ("我用iPhone打电话", "我用 iphone 打电", "zh", (1, 6)),
        ("ไม่", "ไม", "th", (1, 3)),
        ("दिन", "दान", "hi", (1, 1)),
        ("café", unicodedata.normalize("NFD", "café"), "fr", (0, 1)),
        ("", "two words", None, (2, 0)),
    ],
)
def test_counts_are_those_that_one_gets_by_hand(reference, hypothesis, language, expected):
    assert count_errors(reference, hypothesis, language) == expected


def files(tmp_path, **texts):
    return [
        write_lines(tmp_path / name, [{"utt_id": id, "text": text} for id, text in rows])
        for name, rows in texts.items()
    ]


def test_errors_are_pooled_and_a_missing_hypothesis_is_empty(tmp_path):
    score = steermoe.score(*files(tmp_path, ref=[(1, "a b c"), (2, "d")], hyp=[("1", "a b c")]))
    assert (score.error_rate, score.missing) == (0.25, 1)
    assert score.interval == (0, 1)


def test_the_paired_interval_sees_a_steady_gain_through_uneven_rows(tmp_path):
    def rows(extra):
        return [(id, "x " * (id % 7 + extra) + "a " * (10 - id % 7 - extra)) for id in range(30)]

    references, ours, theirs = files(tmp_path, ref=[(id, "a " * 10) for id in range(30)], a=rows(0), b=rows(1))
    score = steermoe.score(references, ours, baseline=theirs)
    assert score.interval[1] - score.interval[0] > 0.1
    assert score.baseline.interval == pytest.approx((-0.1, -0.1))


@pytest.mark.parametrize(
    ("rows", "message"), [([(1, "a"), (1, "b")], "2 rows have the id"), ([(9, "a")], "no `utt_id`")]
)
def test_files_that_cannot_be_matched_are_refused(tmp_path, rows, message):
    with pytest.raises(steermoe.SteerMoEError, match=message):
        steermoe.score(*files(tmp_path, ref=[(1, "a")], hyp=rows))
