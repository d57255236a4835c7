from steermoe.evaluation.page import aligned, report_page
from steermoe.evaluation.scoring import score_texts
from steermoe.manifest import Labels


def test_errors_are_aligned():
    assert aligned("De vis zwemt weg.", "de vos zwemt", "nl") == "de <del>vis</del> <ins>vos</ins> zwemt <del>weg</del>"


def test_the_worst_row_is_first_and_markup_stays_text():
    texts = {"right": "a b c", "one": "a b x", "<b>worst": "<script>alert(1)</script>"}
    rows = [Labels(utt_id=id, text="a b c") for id in texts]
    page = report_page("<i>", rows, texts, score_texts(rows, texts), {})
    assert page.index("&lt;b&gt;worst") < page.index("one: 1 of 3")
    assert "right:" not in page and "steermoe-1" in page
    assert not any(markup in page for markup in ("<script", "<b>", "<i>", "http"))
