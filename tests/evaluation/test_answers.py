from tiny import encode, sound, write_lines

from steermoe import Model
from steermoe.evaluation import report


def test_yes_or_no_is_scored_by_its_first_word_and_apart_from_the_rest(core, tmp_path, monkeypatch):
    pairs = [("yes", "Yes, a dog."), ("No", "no"), ("no", "Nothing."), ("yes", "No, yes."), ("rain", "Rain, I think.")]
    (tmp_path / "a.wav").write_bytes(encode(sound(0.5)))
    rows = [{"utt_id": i, "audio": "a.wav", "question": "?", "answer": right} for i, (right, _) in enumerate(pairs)]
    monkeypatch.setattr(report, "answer_rows", lambda *_: (given for _, given in pairs))
    found = Model(core).evaluate(write_lines(tmp_path / "test.jsonl", rows))
    assert (found.accuracy, found.accuracies) == (0.4, {"yes or no": 0.5, "other": 0.0})
    assert "yes or no: 50.0%" in found.summary()
