import subprocess
import sys
from pathlib import Path

import pytest
from tiny import encode, sound

from steermoe import SteerMoEError
from steermoe.corpora import prepare
from steermoe.corpora.header import read_header
from steermoe.manifest import read_manifest


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("wav", "pcm_s16le", {}),
        ("flac", "flac", {}),
        ("aiff", "pcm_s16be", {}),
        ("mp3", "mp3", {}),
        ("mp3", "mp3", {"write_xing": "0"}),
        ("adts", "aac", {}),
        ("ipod", "aac", {}),
        ("ogg", "libopus", {}),
        ("matroska", "flac", {}),
        ("matroska", "pcm_s16le", {}),
        ("webm", "libopus", {"live": "1"}),
    ],
)
def test_a_header_gives_the_length(format, codec, options):
    header = read_header("clip", encode(sound(3), format, codec, **options))
    assert (header.seconds, header.channels) == (pytest.approx(3, abs=0.15), 1)


def test_the_summary_names_every_dropped_row(corpus, convert):
    clips = {"good": 31, "empty": b"", "cut": encode(sound(1))[:9000], "words": "not audio", "none": 1}
    corpus({f"{name}.wav": content for name, content in clips.items()})
    lines = "".join(f"{name}.wav,{'Hi' * (name != 'none')},Ann,Dutch\n" for name in [*clips, "good"])
    corpus({"t.csv": "audio,text,speaker,language\n" + lines})
    _, result = convert("csv", "t.csv")
    summary = result.summary().splitlines()
    reasons = ["is empty", "is cut off", "is not audio", "has no transcript", "repeats in/t.csv, line 2"]
    for number, (line, reason) in enumerate(zip(summary, reasons, strict=False), 3):
        assert line.startswith(f"dropped in/t.csv, line {number}: ") and reason in line
    assert summary[5:9] == ["rows: 1 kept, 5 dropped", "hours: 0.01 (31 s)", "speakers: 1", "languages: nl (1)"]
    assert result.long == 1


def test_ids_are_made_unique(corpus, convert):
    corpus({"t.csv": "id,audio,text\nx,a.wav,1\nx,a.wav,2\nx-2,a.wav,3\nx,a.wav,4\n", "a.wav": 1})
    rows, result = convert("csv", "t.csv")
    assert ([row["utt_id"] for row in rows], result.renamed) == (["x", "x-3", "x-2", "x-4"], 2)


def test_a_corpus_without_any_text_is_kept(corpus, convert):
    corpus({"a.wav": 1})
    rows, result = convert("folder", language="zh-CN")
    assert rows == [{"utt_id": "a", "audio": "../in/a.wav", "language": "zh", "duration": 1}]
    assert "no transcripts" in result.summary()


def test_nothing_is_overwritten(corpus, convert):
    corpus({"a.wav": 1, "a.txt": "Hi"})
    assert convert("folder") == convert("folder")
    for output in (Path("out/m.jsonl"), Path("in/a.txt")):
        before = output.read_bytes()
        with pytest.raises(SteerMoEError, match="holds something else"):
            prepare("folder", "in", output, language="de")
        assert output.read_bytes() == before


def test_audio_is_found_from_a_linked_output_folder(corpus, convert):
    corpus({"a.wav": 1})
    Path("far/away").mkdir(parents=True)
    Path("out").symlink_to("far/away")
    (row,) = read_manifest(convert("folder")[1].manifest)
    assert len(row.read(30)) == 16000


@pytest.mark.parametrize(
    ("layout", "source", "language", "message"),
    [
        ("timit", "", None, "unknown layout 'timit': choose from librispeech"),
        ("folder", "gone", None, "gone: No such file"),
        ("folder", "a.wav", None, "takes a folder"),
        ("folder", "", "zh,en", "unknown language"),
        ("kaldi", "", None, "wav.scp: No such file"),
        ("librispeech", "", None, r"no \*.trans.txt"),
        ("parquet", "a.wav", None, "cannot be read as parquet"),
    ],
)
def test_errors_name_the_cause(corpus, convert, layout, source, language, message):
    corpus({"a.wav": 1})
    with pytest.raises(SteerMoEError, match=message):
        convert(layout, source, language=language)
    assert not Path("out").exists()


def test_importing_is_light():
    code = "import sys, steermoe.corpora; print({'torch', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
