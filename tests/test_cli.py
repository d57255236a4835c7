import json
import logging
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from tiny import Killed, encode, kill_at, mux, note_calls, sound, write_lines

from steermoe import cli, jobs, recordings
from steermoe.evaluation.parts import BEST
from steermoe.options import DecodeOptions


@pytest.fixture
def call(monkeypatch, capsys, tmp_path):
    """Run the command; returns its status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    for setting in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logging.getLogger("steermoe"), setting, getattr(logging.getLogger("steermoe"), setting))

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["steermoe", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_help_does_not_import_torch():
    script = "import sys, steermoe.cli; assert not {'torch', 'transformers', 'numpy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_json(call, folder, manifest):
    status, out, _ = call("transcribe", "0.wav", "--model", folder, "--format", "json", "--language", "de")
    result = json.loads(out)
    (segment,) = result["segments"]
    assert (status, result["language"], segment["start"], segment["end"]) == (0, "de", 0, 0.3)
    assert segment["text"] == result["text"]


def test_a_manifest_gives_a_line_a_row_whatever_its_text_says(call, folder, manifest):
    status, out, _ = call("transcribe", manifest, "--model", folder, "--beam", 2)
    lines = [json.loads(line) for line in out.split("\n")[:-1]]
    assert (status, [line["utt_id"] for line in lines]) == (0, [f"{index}.wav" for index in range(12)])
    assert [line["language"] for line in lines[:2]] == ["de", "en"]
    manifest.write_text(manifest.read_text().replace("Clip", "Other words"))
    assert call("transcribe", manifest, "--model", folder, "--beam", 2)[1] == out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (encode(sound(2))[:44], "cut off"),
        (b"Dear diary,\n" * 99, "not audio"),
        ("folder", "Is a directory"),
        (None, "No such file"),
    ],
    ids=["empty", "cut off", "not audio", "folder", "missing"],
)
@pytest.mark.parametrize("command", [["transcribe"], ["ask", "Why?", "--audio"]])
def test_a_broken_file_is_one_line_with_its_name_and_the_cause(call, folder, tmp_path, command, content, cause):
    if content == "folder":
        (tmp_path / "[b]ad.wav").mkdir()
    elif content is not None:
        (tmp_path / "[b]ad.wav").write_bytes(content)
    status, out, err = call(*command, "[b]ad.wav", "--model", folder)
    (line,) = err.splitlines()
    assert (status, out) == (1, "")
    assert "[b]ad.wav" in line and cause in line


def test_inputs_of_one_name_get_a_file_each_and_a_broken_one_stops_nothing(call, folder, tmp_path):
    names = ["a/x.wav", "b/x.wav", "broken.wav", "a/x.mp3"]
    for seed, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"" if "broken" in name else encode(sound(0.4, seed)))
    status, _, err = call("transcribe", *names, "--model", folder, "--output-dir", "out", "--format", "json")
    written = {path.name: json.loads(path.read_bytes())["utt_id"] for path in (tmp_path / "out").glob("*.json")}
    assert written == {"x.json": "a/x.wav", "x-2.json": "b/x.wav", "x-3.json": "a/x.mp3"}
    assert (status, err.count("error:")) == (1, 1)


def test_a_manifest_is_never_overwritten_by_its_transcripts(call, folder, manifest):
    before = manifest.read_bytes()
    for _ in range(2):
        assert call("transcribe", manifest, "--model", folder, "--output-dir", ".", "--beam", 1)[0] == 0
    assert not manifest.with_name("train-3.jsonl").exists()
    assert manifest.read_bytes() == before
    assert manifest.with_name("train-2.jsonl").read_bytes().count(b"\n") == 12


def test_train_evaluate_score_and_ask(call, recipe, manifest, tmp_path):
    assert call("train", recipe, "--train", manifest, "--output", "m", "stages.steer.steps=1")[0] == 0
    status, out, _ = call("evaluate", manifest, "--model", "m", "--output", "report", "--parts", "--beam", 2)
    report = json.loads((tmp_path / "report/report.json").read_bytes())
    assert (status, report["rows"], report["accuracy"]) == (0, 10, 0)
    assert list(report["parts"]) == ["draft", "draft + text", "draft + audio", "draft + other audio", "llm", BEST]
    assert f"{report['error_rate']:.2%}" in out
    scored = json.loads(call("score", manifest, "report/hypotheses.jsonl", "--json")[1])
    assert scored["error_rate"] == report["error_rate"]
    assert call("ask", "What?", "--audio", "0.wav", "--model", "m", "--max-tokens", 5)[0] == 0


def test_evaluate_names_what_it_left_out(call, folder, manifest, tmp_path):
    write_lines(manifest, [{"audio": "0.wav", "text": "a"}, {"audio": "gone.wav", "text": "b"}])
    status, out, err = call("evaluate", manifest, "--model", folder)
    assert status == 1 and "gone.wav" in err and "1 rows were refused" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["transcribe", "0.wav", "--device", "abacus"], "device 'abacus'"),
        (["transcribe", "0.wav", "--model", "./no/such/folder"], "no/such/folder"),
        (["train", "digits"], "--train"),
        (["train", "digitz"], "nor a shipped recipe"),
    ],
)
def test_other_mistakes_are_one_line(call, arguments, message):
    status, _, err = call(*arguments)
    (line,) = err.splitlines()
    assert status == 1 and message in line


def test_a_rerun_skips_what_is_finished_unless_it_has_changed(call, folder, manifest, tmp_path, monkeypatch):
    command = ["transcribe", ".", "--model", folder, "--output-dir", "out", "--format", "srt", "--beam", 1]
    with monkeypatch.context() as patch:
        kill_at(patch, os, "fsync", 5)
        with pytest.raises(Killed):
            call(*command)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [".steermoe", "0.srt", "1.srt"]
    assert call(*command)[2].count("already in") == 2
    assert len(list((tmp_path / "out").glob("*.srt"))) == 12
    (tmp_path / "3.wav").write_bytes(encode(sound(1)))
    (tmp_path / "out/4.srt").unlink()
    assert call(*command)[2].count("already in") == 10
    assert (tmp_path / "out/3-2.srt").exists() and (tmp_path / "out/4.srt").exists()


@pytest.mark.parametrize("name", ["turns.rttm", "turns.jsonl"])
def test_turns_that_are_given_keep_their_times_and_speakers(call, folder, tmp_path, name):
    (tmp_path / "call.wav").write_bytes(encode(sound(3)))
    turns = [(2.0, 0.5, "Bo"), (0.5, 0.25, "Al")]
    (tmp_path / "turns.rttm").write_text("".join("SPEAKER call 1 {} {} <NA> <NA> {}\n".format(*turn) for turn in turns))
    write_lines(
        tmp_path / "turns.jsonl", [{"audio": "call.wav", "start": s, "duration": d, "speaker": n} for s, d, n in turns]
    )
    found = json.loads(call("transcribe", "call.wav", "--turns", name, "--model", folder, "--format", "json")[1])
    assert [(s["start"], s["end"], s["speaker"]) for s in found["segments"]] == [(0.5, 0.75, "Al"), (2, 2.5, "Bo")]


def test_keywords_come_from_options_and_from_a_file(tmp_path):
    (tmp_path / "names.txt").write_bytes("\ufeffZoë\r\n\r\n New  York \r\n".encode())
    assert DecodeOptions(keywords=cli._keywords(["Al"], tmp_path / "names.txt", "utf-8-sig")).keywords == (
        "Al",
        "Zoë",
        "New York",
    )


def test_inspect_draws_the_masks(call, folder, tmp_path):
    assert call("inspect", "--model", folder, "--masks", "masks.png")[0] == 0
    assert (tmp_path / "masks.png").read_bytes().startswith(b"\x89PNG")


def test_no_recording_gets_anothers_turns_and_a_bad_manifest_stops_nothing(call, folder, manifest, tmp_path):
    (tmp_path / "turns.rttm").write_text("SPEAKER 0 1 0 0.2 <NA> <NA> Al")
    for _ in range(2):
        status, _, err = call(
            "transcribe",
            "0.wav",
            "1.wav",
            "gone.jsonl",
            "--turns",
            "turns.rttm",
            "--model",
            folder,
            "--output-dir",
            "out",
        )
        assert status == 1 and "1.wav: has no turns" in err and "gone.jsonl" in err
    assert [path.name for path in (tmp_path / "out").glob("*.jsonl")] == ["0.jsonl"]


def test_a_folder_gives_every_recording_and_names_what_it_passes_over(call, folder, tmp_path):
    (tmp_path / "in").mkdir()
    endings = ["avi", "m4v", "M4B", "3gp", "ts", "wmv", "mpg", "flv", "mpga", "xyz"]
    names = [*(f"{ending}.{ending}" for ending in endings), f"{'é' * 122}.wav"]
    for name in names:
        (tmp_path / "in" / name).write_bytes(encode(sound(0.3)))
    status, _, err = call("transcribe", "in", "--model", folder, "--output-dir", "out", "--format", "jsonl")
    assert (status, len([*(tmp_path / "out").glob("*.jsonl")])) == (0, 10) and ".xyz (1)" in err


def test_other_tracks_are_mentioned_and_can_be_chosen(call, folder, tmp_path):
    (tmp_path / "a.webm").write_bytes(mux("webm", "libopus", [[(0, sound(1.0))], [(0, sound(2.0))]], default=1))

    def seconds(*options):
        _, out, err = call("transcribe", "a.webm", "--model", folder, "--format", "json", *options)
        return round(json.loads(out)["segments"][0]["end"]), "2 audio tracks" in err

    assert (seconds(), seconds("--track", 0)) == ((2, True), (1, False))


def test_a_damaged_file_is_never_counted_as_done(call, folder, tmp_path):
    (tmp_path / "a.wav").write_bytes(encode(sound(2.0))[:32000])
    for _ in range(2):
        status, _, err = call("transcribe", "a.wav", "--model", folder, "--output-dir", "out", "--format", "json")
        assert status == 1 and "lost from 1.00 s on" in err
    (path,) = (tmp_path / "out").glob("*.json")
    result = json.loads(path.read_bytes())
    assert result["text"] and result["lost"][0]["start"] == pytest.approx(1, abs=0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_output_is_one_line(tmp_path):
    rows = write_lines(tmp_path / "a.jsonl", [{"utt_id": "a", "text": "a"}])
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "steermoe", "score", rows, rows]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "No space left" in line


@pytest.mark.skipif(sys.platform == "win32", reason="needs setrlimit")
def test_too_few_file_handles_is_one_line(tmp_path):
    rows = write_lines(tmp_path / "a.jsonl", [{"utt_id": "a", "text": "a"}])
    # Python itself needs a few to start, so the limit is set once it has.
    script = "from resource import *; from steermoe.cli import main; setrlimit(RLIMIT_NOFILE, (3, 3)); main()"
    done = subprocess.run([sys.executable, "-c", script, "score", rows, rows], capture_output=True, check=False)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, b"") and b"Too many open files" in line


def test_a_manifest_goes_on_after_its_finished_sessions(call, folder, tmp_path, monkeypatch):
    for index in range(4):
        (tmp_path / f"{index}.wav").write_bytes(encode(sound(0.3, index)))
    write_lines(tmp_path / "a.jsonl", [{"audio": f"{index}.wav", "session": "abac"[index]} for index in range(4)])
    arguments = ["transcribe", "a.jsonl", "--model", folder, "--beam", 1, "--dtype", "float32"]
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at(patch, jobs, "save_session", 2)
        call(*arguments, "--output-dir", "out")
    wanted, read = call(*arguments)[1], note_calls(monkeypatch, recordings, "open_audio")
    assert call(*arguments, "--output-dir", "out")[0] == 0 and [Path(own[0]).stem for own in read] == ["1", "3"]
    assert (tmp_path / "out/a.jsonl").read_text(encoding="utf-8") == wanted
    assert not (tmp_path / "out/.steermoe-sessions").exists()


def test_version(call):
    assert call("--version")[:2] == (0, f"steermoe {version('steermoe')}\n")
