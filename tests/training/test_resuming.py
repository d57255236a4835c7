"""Runs that an earlier release stopped, which cut long recordings at other places."""

import logging

import numpy as np
import pytest
from tiny import Killed, encode, kill_at, sample, spoken, write_lines

from steermoe import Segment, SteerMoEError, Transcript
from steermoe.models.decoders.attention import AttentionDecoder
from steermoe.models.search import Hypothesis
from steermoe.training import resuming, updates

RELEASED = [(0.0, 6.752), (7.2, 9.248), (28.832, 30.4), (32.0, 34.368)]  # the turns that the last release found
SETTINGS = ["stages={only: {losses: {head: 1}, steps: 3, batch_seconds: 8}}", "data={holdout: 0}", "augment={}"]


def write_recording(path, last):
    """Its second voice is a far one."""
    path.write_bytes(
        encode(np.concatenate([spoken("meeting", 0.4), sample("question") / 160, spoken(20, "no", 2, last)]))
    )


@pytest.fixture
def stopped(train, manifest, monkeypatch):
    def as_released(_, rows):
        return (Transcript(row.id, tuple(Segment(*times, "Words.", "en") for times in RELEASED)) for row in rows)

    said = [Hypothesis("Words.", -1.0, 2)]
    monkeypatch.setattr(AttentionDecoder, "search", lambda _, encoded, *__: [said] * len(encoded.seconds))
    write_recording(manifest.with_name("long.wav"), "question")
    write_lines(manifest, [{"audio": "0.wav", "text": "A clip."}, {"audio": "long.wav", "language": "en"}])
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(resuming, "transcribe_rows", as_released)
        kill_at(patch, updates.Updater, "step", 3)
        train("run", *SETTINGS)


def test_it_resumes_on_the_turns_that_it_had(stopped, train, caplog):
    caplog.set_level(logging.INFO)
    train("run", *SETTINGS)
    assert "as earlier releases did" in caplog.text and "resuming after step 2" in caplog.text


@pytest.mark.parametrize(("last", "seed"), [("order", 0), ("question", 1)], ids=["another recording", "another seed"])
def test_it_is_still_refused_with_other_data_or_settings(stopped, train, tmp_path, last, seed):
    write_recording(tmp_path / "long.wav", last)
    with pytest.raises(SteerMoEError, match="another recipe or other data"):
        train("run", *SETTINGS, f"seed={seed}")
