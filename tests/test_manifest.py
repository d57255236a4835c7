import pytest
from tiny import encode, sound, write_lines

from steermoe import SteerMoEError
from steermoe.manifest import read_manifest

LINE = '{"utt_id": 7, "audio": "é/ü.wav", "text": "Ça va", "language": "FR-ca", "speaker": "", "mood": 1}'


@pytest.mark.parametrize("content", [LINE, f"\ufeff{LINE}\r\n\r\n", f"\n  {LINE}\n", f"{LINE}\r"])
def test_a_manifest_as_people_save_it(tmp_path, content):
    (tmp_path / "m.jsonl").write_bytes(content.encode())
    (row,) = read_manifest(tmp_path / "m.jsonl")
    assert (row.id, row.text, row.language, row.speaker) == ("7", "Ça va", "fr", None)
    assert row.audio == str(tmp_path / "é/ü.wav")


def test_another_encoding_is_named_by_the_user(tmp_path):
    (tmp_path / "m.jsonl").write_bytes(f"\n{LINE}".encode("cp1252"))
    with pytest.raises(SteerMoEError, match=r"m.jsonl, line 2: .*--encoding"):
        read_manifest(tmp_path / "m.jsonl")
    assert read_manifest(tmp_path / "m.jsonl", "cp1252")[0].text == "Ça va"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        (f"{LINE}\n{{broken", "line 2: Invalid JSON"),
        ('{"text": "x"}', "line 1: audio: Field required"),
        ('{"audio": "a", "start": -1}', "line 1: start"),
    ],
)
def test_errors_name_the_line_and_the_field(tmp_path, content, message):
    (tmp_path / "m.jsonl").write_text(content, encoding="utf-8")
    with pytest.raises(SteerMoEError, match=message):
        read_manifest(tmp_path / "m.jsonl")


def test_a_duration_cuts_only_together_with_a_start(tmp_path):
    (tmp_path / "a.wav").write_bytes(encode(sound(2)))
    rows = [{"audio": "a.wav", "duration": 1}, {"audio": "a.wav", "start": 0, "duration": 1}]
    whole, part = read_manifest(write_lines(tmp_path / "m.jsonl", rows))
    assert (len(whole.read(30)), len(part.read(30))) == (32000, 16000)
    assert whole.id != part.id


@pytest.mark.parametrize(
    "row", [{"audio": "a.wav", "start": 1, "end": 3.5}, {"audio_filepath": "a.wav", "offset": 1, "duration": 2.5}]
)
def test_other_toolkits_names_for_a_segment(tmp_path, row):
    (found,) = read_manifest(write_lines(tmp_path / "m.jsonl", [row]))
    assert (found.audio, found.span.start, found.span.duration) == (str(tmp_path / "a.wav"), 1, 2.5)


def test_an_end_before_the_start_is_refused(tmp_path):
    with pytest.raises(SteerMoEError, match="line 1: `end` is 1 s"):
        read_manifest(write_lines(tmp_path / "m.jsonl", [{"audio": "a.wav", "start": 2, "end": 1}]))


@pytest.mark.parametrize(
    ("tag", "meant"), [("zh-TW", ("zh", "zh-Hant")), ("zh-CN,en", ("zh,en", None)), ("German", ("de", None))]
)
def test_a_rows_language_means_what_the_option_does(tmp_path, tag, meant):
    (row,) = read_manifest(write_lines(tmp_path / "m.jsonl", [{"audio": "a.wav", "language": tag}]))
    (tmp_path / "again.jsonl").write_text(row.line())
    assert [(own.language, own.variety) for own in (row, *read_manifest(tmp_path / "again.jsonl"))] == [meant] * 2
