"""Recordings as people bring them, with the shipped model."""

import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import av
import numpy as np
import pytest
from tiny import FILES, SAMPLES, encode, sample, spoken

import steermoe
from steermoe.text.normalize import tokens

pytestmark = pytest.mark.real

MEETING = "the budget meeting has been moved to thursday"
MORE_FILES = [("wav", "pcm_f32le", 48000), ("wav", "pcm_alaw", 8000), ("ogg", "flac", 16000)]


@pytest.fixture(scope="module")
def quick():
    """With the default precision."""
    return steermoe.load()


def words(transcript):
    return " ".join(tokens(transcript.text, "en"))


def video(samples):
    with av.open(buffer := io.BytesIO(), "w", format="mp4") as file:
        pictures, sound = (
            file.add_stream("mpeg4", rate=1, width=32, height=32),
            file.add_stream("aac", 16000, layout="mono"),
        )
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.rate, frame.pts = 16000, 0
        file.mux(pictures.encode(av.VideoFrame(32, 32, "yuv420p")) + pictures.encode(None))
        file.mux(sound.encode(frame) + sound.encode(None))
    return buffer.getvalue()


def test_every_kind_of_file_gives_the_words_of_the_clean_one(quick):
    clip = sample("question")
    files = [video(clip), *(encode(clip, *kind) for kind in [*FILES.values(), *MORE_FILES])]
    files += [encode(np.outer(weights, clip)) for weights in [(1, 0), (0, 1), (1, -1), (0, 0, 1, 0, 0, 0)]]
    (found,) = {words(transcript) for transcript in quick.transcribe_many(files, decode="draft", beam=1)}
    assert len(found.split()) > 3


def test_minutes_of_m4a_with_its_index_at_the_end_are_read_whole_from_a_pipe(quick):
    content = encode(spoken("yes", 180, "meeting"), *FILES["m4a"])
    assert content.index(b"moov") > content.index(b"mdat")
    reading, writing = os.pipe()

    def feed():
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(content)

    threading.Thread(target=feed).start()
    with os.fdopen(reading, "rb") as pipe:
        first, last = quick.transcribe(pipe, language="en").segments
    assert tokens(first.text, "en") == ["yes"] and last.text.endswith("Wednesday night.")
    assert last.start == pytest.approx(180 + len(sample("yes")) / 16000, abs=0.5)


def test_the_command_reads_standard_input():
    command = [sys.executable, "-m", "steermoe", "transcribe", "-", "--format", "json", "--words", "--decode", "draft"]
    printed = subprocess.run(command, input=(SAMPLES / "meeting.opus").read_bytes(), capture_output=True, check=True)
    (segment,) = json.loads(printed.stdout)["segments"]
    assert "".join(word["text"] for word in segment["words"]) == segment["text"] != ""


@pytest.mark.parametrize("seconds", [29.99, 30.01, 65])
def test_the_last_word_is_there(quick, seconds):
    ending = sample("meeting")
    recording = np.concatenate(
        [sample("order"), np.zeros(round(seconds * 16000) - len(ending) - len(sample("order")), "f"), ending]
    )
    assert words(quick.transcribe(recording, rate=16000, beam=1)).endswith("wednesday night")


def test_two_people_at_once_harm_no_turn_around_them(quick):
    both = sample("order") + np.resize(sample("question"), len(sample("order")))
    found = quick.transcribe(np.concatenate([spoken("meeting", 8), both, spoken(10, "meeting")]), rate=16000)
    assert not found.runaway and found.segments[1].text and words(found).count(MEETING) == 2


def test_no_no_no(quick):
    assert words(quick.transcribe(sample("no"), rate=16000)) == "no no no"


def test_word_times_follow_the_speech(quick):
    (segment,) = quick.transcribe(spoken(2, "meeting", 2), rate=16000, words=True).segments
    assert segment.words[0].start == pytest.approx(2, abs=0.4)
    assert segment.words[-1].end == pytest.approx(segment.end - 2, abs=0.5)
    assert all(0 < word.end - word.start < 1.2 for word in segment.words)


def test_invented_keywords_never_appear(quick):
    invented = [
        first + last for first in ("Zor", "Quin", "Bel", "Thur") for last in ("blax", "dle", "vok", "nix", "gath")
    ]
    clean = quick.transcribe(SAMPLES / "meeting.opus")
    assert quick.transcribe(SAMPLES / "meeting.opus", keywords=invented).text == clean.text
    assert quick.transcribe(np.zeros(48000), rate=16000, keywords=invented).text == ""


@pytest.mark.parametrize(
    ("name", "spelling"),
    [("default", "Budget Meeting"), ("whisper", "Mariah"), ("default", "Marria")],
)
def test_a_keyword_is_spelt_as_given(model, name, spelling):
    model = model if name == "default" else steermoe.load(name, dtype="float32")
    assert spelling in model.transcribe(SAMPLES / "meeting.opus", keywords=["Zorblax", spelling]).text


def test_a_keyword_holds_in_a_question_and_with_speakers(model):
    audio, keywords = SAMPLES / "meeting.opus", ["Marria"]
    assert "Marria" in model.ask("Who is flying back?", audio, keywords=keywords, max_tokens=16)
    assert "Marria" in model.transcribe(audio, keywords=keywords, speakers=True).text


def test_a_name_does_not_replace_the_everyday_word_that_it_sounds_like(quick):
    found = quick.transcribe(SAMPLES / "meeting.opus", keywords=["Knight", "Bean", "Backe", "Morningg"])
    assert found.text == quick.transcribe(SAMPLES / "meeting.opus").text


def test_one_speaker_a_channel_is_told_apart_despite_crosstalk(quick):
    left, right = (np.resize(spoken(*parts, 30), 16 * 16000) for parts in [("meeting",), (7.5, "order")])
    found = quick.transcribe(np.stack([left + 0.05 * right, right + 0.05 * left]), rate=16000, speakers=True)
    assert [segment.speaker for segment in found.segments] == ["A", "B"] and MEETING in words(found)


def test_two_voices_on_one_channel_are_told_apart(quick):
    def lower(name):
        return np.interp(np.arange(0, len(sample(name)), 0.72), np.arange(len(sample(name))), sample(name)).astype("f")

    recording = np.concatenate([spoken("meeting", 0.6), lower("order"), spoken(0.6, "question", 0.6), lower("meeting")])
    found = quick.transcribe(recording, rate=16000, speakers=2, decode="draft", beam=1, language="en")
    assert "".join(dict.fromkeys(s.speaker for s in found.segments[:2])) + found.segments[-1].speaker == "ABB"
    alone = quick.transcribe(spoken("meeting", 1, "order"), rate=16000, speakers=True, decode="draft", beam=1)
    assert {segment.speaker for segment in alone.segments} == {"A"}


def test_speaker_embeddings_have_both_signs_and_need_no_home(tmp_path):
    program = "import tiny; from steermoe.audio.speakers import embed; print(embed([tiny.sample('order')]).min())"
    (home := tmp_path / "file").touch()  # nothing can be made under it
    settings = os.environ | {"HOME": str(home), "PYTHONPATH": str(Path(__file__).parent)}
    assert float(subprocess.check_output([sys.executable, "-c", program], env=settings)) < -0.05


def test_a_question_about_a_long_recording_is_answered_as_a_stream(quick):
    recording = spoken("meeting", 40, "yes")
    pieces = list(quick.ask_stream("Which day was the meeting moved to?", recording, rate=16000, max_tokens=24))
    assert len(pieces) > 1 and "Thursday" in "".join(pieces)


def test_training_aligns_an_untimed_transcript_to_the_turns(quick, tmp_path):
    from steermoe.manifest import Row
    from steermoe.training.divide import divide

    (tmp_path / "long.wav").write_bytes(encode(spoken("meeting", 25, "no", 2, "question")))
    said = f"{MEETING} morning because Maria is flying back from Lisbon on Wednesday night".upper()
    turns = divide(quick.core, [Row(audio=str(tmp_path / "long.wav"), text=f"{said}\nNO NO NO", language="en")])
    assert [turn.text for turn in turns] == [said, "NO NO NO"] and turns[1].start > 30
