import gzip
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from tiny import encode, sound

from steermoe import SteerMoEError
from steermoe.manifest import read_manifest

STEREO = encode(np.stack([sound(3), sound(3, 1)]))


def pick(rows, *fields):
    return [tuple(row.get(field) for field in fields) for row in rows]


def assert_dropped(result, *reasons):
    assert len(result.dropped) == len(reasons), result.dropped
    for dropped, reason in zip(result.dropped, reasons, strict=True):
        assert reason in dropped


def test_librispeech(corpus, convert):
    flac = encode(sound(1.5), "flac", "flac")
    corpus({"19/198/19-198.trans.txt": "19-198-0007 IT WAS\n19-198-0008 GONE\n", "README.TXT": "About"})
    corpus({"19/198/19-198-0007.flac": flac, "19/198/19-198-0009.flac": flac})
    rows, result = convert("librispeech")
    place = {"speaker": "19", "session": "19-198", "turn": 7, "language": "en", "duration": 1.5}
    assert rows == [{"utt_id": "19-198-0007", "audio": "../in/19/198/19-198-0007.flac", "text": "IT WAS", **place}]
    assert_dropped(result, "No such file", "0009.flac: has no transcript")


def test_aishell2(corpus, convert):
    corpus({"iOS/data/trans.txt": "\ufeffIC0001W0001\t你好\r\n\r\n", "iOS/data/wav/C0001/IC0001W0001.wav": 1})
    rows, _ = convert("aishell2")
    assert pick(rows, "utt_id", "text", "speaker", "language") == [("IC0001W0001", "你好", "C0001", "zh")]


def test_clotho_aqa_keeps_every_answer(corpus, convert):
    answers = "".join(f'"a, b.wav",Is it wet?,{answer},maybe\n' for answer in ("yes", "yes", "no"))
    corpus({"val.csv": "file_name,QuestionText,answer,confidence\n" + answers, "audio_files/a, b.wav": 1})
    rows, _ = convert("clotho-aqa", "val.csv")
    assert pick(rows, "utt_id", "answer") == [("a, b-1", "yes"), ("a, b-2", "yes"), ("a, b-3", "no")]
    assert rows[0]["question"] == "Is it wet?"


def test_common_voice_quotes_are_text(corpus, convert):
    table = 'client_id\tpath\tsentence_id\tsentence\tlocale\nc\ta.mp3\t1\t"Hej\tsv-SE\nc\tb\t2\t"då"\tsv-SE\n'
    corpus({"dev.tsv": table, "test.tsv": "", "clips/a.mp3": 1, "clips/b.mp3": 1})
    rows, _ = convert("commonvoice", "dev.tsv")
    assert pick(rows, "utt_id", "text", "speaker", "language") == [("a", '"Hej', "c", "sv"), ("b", '"då"', "c", "sv")]
    with pytest.raises(SteerMoEError, match=r"one file, not a folder: dev.tsv, test.tsv"):
        convert("commonvoice")


def test_mlc_slm(corpus, convert):
    lines = "1.5\t3.2\tO2\tHi  there\n0.25 1 O1 Hello\n2 1 O1 Back\n2 9 O1 Late\nx 1 O1 Odd\nnonsense\n"
    corpus({"English/Indian/7.txt": lines, "English/Indian/7.wav": 3, "Thai/7.txt": "0 1 O1 ดี", "Thai/7.wav": 1})
    corpus({"Thai/8.wav": 1})
    rows, result = convert("mlc-slm")
    assert pick(rows, "session", "turn", "start", "duration", "text", "language") == [
        ("English-Indian-7", 1, 1.5, 1.5, "Hi there", "en"),
        ("English-Indian-7", 0, 0.25, 0.75, "Hello", "en"),
        ("Thai-7", 0, 0, 1, "ดี", "th"),
    ]
    assert result.speakers == 3
    assert_dropped(result, "not after its start", "not within", "line 5: start", "line 6: is not", "no transcript")


def test_kaldi_segments(corpus, convert):
    segments = "u1 r 1 -1 1\nu2 r 0 0.5\nu3 lost 0 1\n"
    corpus({"data/dev/wav.scp": "r wav/a b.wav", "data/dev/segments": segments, "wav/a b.wav": STEREO})
    corpus({"data/dev/text": "u1 one\nu2 two\nu4 four", "data/dev/utt2spk": "u1 s", "data/dev/utt2lang": "u2 de"})
    rows, result = convert("kaldi", "data/dev")
    assert pick(rows, "utt_id", "start", "duration", "channel", "turn", "speaker", "language") == [
        ("u1", 1, 2, 1, 1, "s", None),
        ("u2", 0, 0.5, None, 0, None, "de"),
    ]
    assert_dropped(result, "lost is not in wav.scp", "u4 is not in segments")


def test_kaldi_commands_are_never_run(corpus, convert):
    commands = ["flac -c -d -s a.wav", "bin/sph2pipe -f wav -p -c 2 a.wav", "touch ran", "sox a.wav -t wav - speed 0.9"]
    corpus({"wav.scp": "".join(f"{n} {command} |\n" for n, command in enumerate(commands)), "a.wav": STEREO})
    rows, result = convert("kaldi")
    assert pick(rows, "utt_id", "audio", "channel") == [("0", "../in/a.wav", None), ("1", "../in/a.wav", 1)]
    assert_dropped(result, "never run", "never run")
    assert not list(Path().rglob("ran"))


def test_kaldi_refuses_two_values_for_a_key(corpus, convert):
    corpus({"wav.scp": "a a.wav", "text": "a one\na two"})
    with pytest.raises(SteerMoEError, match="line 2: a is already given another value"):
        convert("kaldi")


@pytest.mark.parametrize("name", ["cuts.jsonl.gz", "cuts.json"])
def test_lhotse(corpus, convert, name):
    track = {"type": "file", "source": "a.wav", "channels": [0, 1]}
    recording = {"id": "r", "duration": 3, "sources": [track]}
    said = {"id": "s", "start": 0.5, "duration": 1, "channel": 1, "text": "Hi", "language": "English", "speaker": 4}
    cut = {"id": "c", "type": "MonoCut", "start": 1, "duration": 2, "supervisions": [said], "recording": recording}
    cuts = [
        cut,
        cut | {"start": 0, "supervisions": [said | {"id": "all", "start": 0, "duration": 3, "channel": [0, 1]}]},
        cut | {"recording": recording | {"transforms": [{"name": "Speed"}]}},
        cut | {"recording": recording | {"sources": [track | {"type": "command"}]}},
        {"id": "m", "type": "MixedCut", "tracks": []},
    ]
    lines = gzip.compress("\n".join(map(json.dumps, cuts)).encode())
    corpus({"a.wav": STEREO, name: lines if name.endswith(".gz") else json.dumps(cuts)})
    rows, result = convert("lhotse", name)
    assert pick(rows, "utt_id", "start", "duration", "channel", "session", "language", "speaker") == [
        ("s", 1.5, 1, 1, "r", "en", "4"),
        ("all", None, 3, None, None, "en", "4"),
    ]
    assert_dropped(result, "transform", "only files are read", "MixedCut")


@pytest.fixture
def shard(corpus):
    corpus({"loose.wav": 3})
    audio = [
        {"bytes": encode(sound(1)), "path": "../../é?.wav"},
        {"bytes": encode(sound(2)), "path": "../../é?.wav"},
        {"bytes": None, "path": "loose.wav"},
        {"bytes": b"not audio", "path": None},
    ]
    columns = {"path": ["/gone"] * 4, "speech": audio, "id": [1, 1, 2, 3], "sentence": list("abcd")}
    features = {"language": {"_type": "ClassLabel", "names": ["en", "de"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pyarrow.table(columns | {"language": [1] * 4}, metadata=metadata), "in/0.parquet")


def test_parquet_audio_is_saved_beside_the_manifest(shard, convert):
    rows, result = convert("parquet")
    assert pick(rows, "utt_id", "text", "language") == [("1", "a", "de"), ("1-2", "b", "de"), ("2", "c", "de")]
    assert [len(row.read(30)) for row in read_manifest(result.manifest)] == [16000, 32000, 48000]
    assert [str(Path(row["audio"]).parent) for row in rows[:2]] == ["m-audio"] * 2
    assert len(list(Path("out/m-audio").iterdir())) == 2
    assert_dropped(result, "row 4: its audio: is not audio")


def test_parquet_saves_nothing_when_the_manifest_is_refused(shard, convert):
    Path("out").mkdir()
    Path("out/m.jsonl").write_text("mine")
    with pytest.raises(SteerMoEError, match="holds something else"):
        convert("parquet")
    assert not Path("out/m-audio").exists()


def test_parquet_without_pyarrow(shard, convert, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(SteerMoEError, match=r"steermoe\[parquet\]"):
        convert("parquet")


def test_folder(corpus, convert):
    corpus({"x/é.1.WAV": 1, "x/é.1.txt": "\ufeffTwo\r\nlines\r\n", "x/._é.1.WAV": b"\0", "b.wav": 1, "c.txt": "Alone"})
    Path("in/x/loop").symlink_to("..")
    rows, result = convert("folder")
    assert pick(rows, "utt_id", "text") == [("x/é.1", "Two lines")]
    assert_dropped(result, "b.wav: has no transcript", "c.txt: has no audio")


def test_filipino_english_is_english(corpus, convert):
    corpus({"English/Filipino/7.txt": "0 1 O1 Hi", "English/Filipino/7.wav": 1})
    assert pick(convert("mlc-slm")[0], "language") == [("en",)]


def test_common_voice_spontaneous_speech(corpus, convert):
    table = 'client_id\taudio_file\tprompt\ttranscription\tlanguage\nc\ta.mp3\tWhy?\t"I said ""no"""\tEnglish\n'
    corpus({"ss-corpus-en.tsv": table, "audios/a.mp3": 1})
    assert pick(convert("commonvoice", "ss-corpus-en.tsv")[0], "text", "language") == [('I said "no"', "en")]


@pytest.mark.parametrize("encoding", ["-s", "-e signed-integer"])
def test_the_sox_lines_of_kaldis_ami_recipe(corpus, convert, encoding):
    corpus({"wav.scp": f"r sox -c 1 -t wavpcm {encoding} a.wav -t wavpcm - |", "a.wav": 1})
    assert pick(convert("kaldi")[0], "audio") == [("../in/a.wav",)]


def test_a_clotho_name_that_begins_with_a_space(corpus, convert):
    corpus({"val.csv": "file_name,QuestionText,answer\n rain.wav,Is it wet?,yes\n", "audio_files/ rain.wav": 1})
    assert pick(convert("clotho-aqa", "val.csv")[0], "audio") == [("../in/audio_files/ rain.wav",)]
