import pytest
from tiny import encode, sound

import steermoe
from steermoe.manifest import read_manifest

SRT = "1\n00:00:01,000 --> 00:00:02,500\n<i>Hello</i>\nthere.\n\n2\n00:00:03,000 --> 00:00:04,000\n[Music]\n\n"
SRT += "3\n00:00:40,000 --> 00:00:41,000\n{\\an8}- 42\n"
VTT = "WEBVTT\n\nNOTE a remark\n\nfirst\n00:01.000 --> 00:02.500 line:0\n<v Al>Hello <00:01.500><c>there.</c>\n\n"
VTT += "NOTE more\n\n00:40.000 --> 00:41.000\n&#52;2"


@pytest.mark.parametrize(
    ("ending", "text"),
    [("srt", SRT), ("SRT", "\ufeff" + SRT.replace("\n", "\r\n")), ("srt", SRT.replace("\n\n", "\n")), ("vtt", VTT)],
)
def test_cues_become_the_turns_of_a_session(tmp_path, ending, text):
    (tmp_path / "talk.wav").write_bytes(encode(sound(45)))
    (tmp_path / "talk.txt").write_text("Untimed, so second best.")
    (tmp_path / f"talk.{ending}").write_bytes(text.encode())
    rows = read_manifest(steermoe.prepare("folder", tmp_path, tmp_path / "out.jsonl").manifest)
    assert [(r.start, r.duration, r.text, r.session, r.turn) for r in rows] == [
        (1, 1.5, "Hello there.", "talk", 0),
        (40, 1, "42", "talk", 1),
    ]


def test_rolling_captions_give_each_line_once(tmp_path):
    cues = [
        "00:01.000 --> 00:02.000\n \nhello",
        "00:02.000 --> 00:02.010\nhello\n ",
        "00:02.010 --> 00:03.000\nhello\nworld",
    ]
    (tmp_path / "a.wav").write_bytes(encode(sound(4)))
    (tmp_path / "a.vtt").write_text("\n\n".join(["WEBVTT", *cues]))
    rows = read_manifest(steermoe.prepare("folder", tmp_path, tmp_path / "out.jsonl").manifest)
    assert [(row.start, row.text) for row in rows] == [(1, "hello"), (2.01, "world")]
