import json

from tiny import write_lines

from steermoe import Model
from steermoe.evaluation.context import over_errors
from steermoe.evaluation.parts import CONTEXTS
from steermoe.evaluation.scoring import score_texts
from steermoe.manifest import Labels, Row


def test_an_over_error_is_new_and_comes_from_the_context():
    row = Row(audio="x", text="the flower is red", language="en")
    assert over_errors(row, "the flower is read", "the flour is read", "flour was read") == 1
    assert over_errors(row, "the flower is red", "the flour is red", "sugar") == 0


def test_scripts_are_scored_apart_and_a_bad_language_is_flagged():
    rows = [Labels(utt_id=code, text="你好 dear world", language=code) for code in ("zh", "de", "fr")]
    score = score_texts(rows, {"zh": "你 x y", "de": "你好 dear world", "fr": "你好 dear world"})
    assert (score.measure, score.flagged) == ("MER", ["zh"])
    assert {name: rate.errors for name, rate in score.scripts.items()} == {"words": 2, "characters": 1}


def test_the_report_shows_what_context_changed(core, manifest, tmp_path, trusting):
    rows = [{"audio": f"{i}.wav", "session": i // 3, "text": "a <b>", "text_completed": "a b c"} for i in range(6)]
    Model(core).evaluate(write_lines(manifest, rows), decode="llm", context="both", beam=1, contexts=True).save(
        tmp_path
    )
    report = json.loads((tmp_path / "report.json").read_bytes())
    assert set(CONTEXTS) <= set(report["parts"]) and report["parts"]["both"]["errors"] == report["errors"]
    alone, effect = report["parts"]["no context"]["errors"], report["context"]
    assert effect["gain"] == (alone - report["errors"]) / alone and effect["completed_gain"] is not None
    assert effect["changes"] and "What context changed" in (page := (tmp_path / "report.html").read_text("utf-8"))
    assert "<b>" not in page and (tmp_path / "audit.jsonl").read_text().count("\n") == 1
