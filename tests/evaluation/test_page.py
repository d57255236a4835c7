from steermoe.evaluation.page import aligned, report_page
from steermoe.evaluation.scoring import score_texts
from steermoe.manifest import Row


def test_errors_are_aligned():
    assert aligned("De vis zwemt weg.", "de vos zwemt", "nl") == "de <del>vis</del> <ins>vos</ins> zwemt <del>weg</del>"


def test_the_worst_row_is_first_and_markup_stays_text():
    texts = {"right": "a b c", "one": "a b x", "<b>worst": "<script>alert(1)</script>"}
    rows = [Row(utt_id=id, audio=f"data/{id} #1.wav", start=2, duration=1.5, text="a b c") for id in texts]
    page = report_page("<i>", "out", rows, texts, score_texts(rows, texts), {})
    assert page.index("&lt;b&gt;worst") < page.index("one: 1 of 3")
    assert "right:" not in page and "steermoe-1" in page
    assert 'src="../data/one%20%231.wav#t=2.000,3.500"' in page
    assert not any(markup in page for markup in ("<script", "<b>", "<i>", "http"))
