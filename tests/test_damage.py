"""Recordings with faults, through Python, the command line and an upload, with the default model."""

import json
import subprocess
import sys

import numpy as np
import pytest
from tiny import encode, mux, overwritten, sample, spoken

import steermoe
from steermoe.text.normalize import tokens

pytestmark = pytest.mark.real

MEETING, CAPITAL = "budget meeting has been moved to thursday", "tell me the capital of australia"


def words(transcript):
    return " ".join(tokens(transcript.text, "en"))


def test_a_gap_keeps_the_times_of_what_follows(model):
    content = mux("webm", "libopus", [[(5, sample("yes")), (12, sample("question"))]], video=15)
    first, *_, last = (word for segment in model.transcribe(content, words=True).segments for word in segment.words)
    assert 5 <= first.start < 5.5 and 12 + len(sample("question")) / 16000 == pytest.approx(last.end, abs=1)


def test_a_damaged_file_gives_its_words_and_names_the_loss(tmp_path):
    (tmp_path / "a.ogg").write_bytes(
        overwritten(encode(spoken("meeting", "meeting", "question"), "ogg", "libopus"), 0.5, 600)
    )
    command = [
        sys.executable,
        "-m",
        "steermoe",
        "transcribe",
        tmp_path / "a.ogg",
        "--format",
        "json",
        "--decode",
        "draft",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    result = json.loads(done.stdout)
    assert done.returncode == 1 and "the sound is lost from" in done.stderr and 5 < result["lost"][0]["start"] < 10
    assert "Thursday" in result["text"] and "Australia" in result["text"]


def test_two_people_at_once_on_two_channels(model):
    left = sample("meeting")
    right = np.pad(sample("question"), (16000, len(left) - 16000 - len(sample("question"))))
    said = words(model.transcribe(np.stack([left, right]), rate=16000))
    assert MEETING in said and CAPITAL in said


@pytest.mark.parametrize("pause", [0.4, 3])
def test_a_far_voice_after_a_near_one(model, pause):
    samples = np.concatenate([spoken("meeting", pause), sample("question") / 160])
    said = words(model.transcribe(samples, rate=16000))
    assert MEETING in said and CAPITAL in said


def test_speech_under_rumble(model):
    samples = spoken("question", 4, "question") / 40
    time = np.arange(len(samples)) / 16000
    rumble = 0.3 * np.sin(2 * np.pi * 31 * time) + 0.3 * np.sin(2 * np.pi * 47 * time)
    assert words(model.transcribe(samples + rumble, rate=16000)).count(CAPITAL) == 2


def test_the_words_of_a_very_short_clip_lie_within_it():
    word = sample("yes")
    loud = np.flatnonzero(np.abs(word) > 0.1 * np.abs(word).max())
    whisper = steermoe.load("whisper", dtype="float32")
    (segment,) = whisper.transcribe(word[loud[0] : loud[-1]], rate=16000, language="en", words=True).segments
    assert segment.end < 0.5 and segment.words[0].start < 0.15
