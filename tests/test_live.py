import io
import json
import sys
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from tiny import build, encode, sample, sound, spoken

from steermoe import Model, SteerMoEError, captions, session
from steermoe.audio.endpointing import Endpointer, Endpointing
from steermoe.audio.streams import RawDecoder, read_microphone, read_pipe
from steermoe.options import DecodeOptions

TALK = spoken(1, "meeting", 1.5, "yes", 2, "order", 1.5, "no", 1)


@pytest.fixture
def talker(encoders, llm):
    return Model(build(encoders["tdt"], llm))


def follow(live, recording=TALK, step=1600):
    """Each update, with the seconds that had been pushed when it came."""
    found = []
    for start in range(0, len(recording), step):
        live.push(recording[start : start + step])
        found += [(live.now, update) for update in live.events()]
    live.close()
    return found + [(live.now, update) for update in live.events()]


@pytest.mark.parametrize("seed", [0, 1])
def test_turns_end_at_their_pauses_and_keep_their_times_in_any_pieces(seed):
    finder, recording = Endpointer(30, Endpointing()), np.tile(TALK, 3)
    cuts = sorted([0, 0, 1, *np.random.default_rng(seed).integers(0, len(recording), 4 + 200 * seed), len(recording)])
    pieces = [piece for start, end in pairwise(cuts) for piece in finder.push(recording[start:end])] + finder.commit()
    left = recording.copy()
    for piece in pieces:
        place = slice(round(piece.start * 16000), round(piece.end * 16000))
        assert np.array_equal(left[place], piece.samples)
        left[place] = 0
    assert len(pieces) == 12 and np.abs(left).max() < 0.02 and finder.now == len(recording) / 16000


def test_a_longer_pause_can_be_asked_for_and_speech_without_one_is_still_cut():
    assert not Endpointer(30, Endpointing(pause=3)).push(spoken("yes", 2, "no", 2))
    pieces = Endpointer(10, Endpointing()).push(np.tile(sample("meeting")[4000:30000], 20))
    assert len(pieces) >= 3 and max(len(piece.samples) for piece in pieces) <= 160_000


def test_words_come_while_someone_speaks_and_a_turn_is_final_at_its_pause(talker):
    found = follow(talker.session(context="both", beam=2, language="en"))
    finals = [(now, update) for now, update in found if update.kind == "final"]
    assert [update.turn for _, update in finals] == [0, 1, 2, 3]
    assert all(now - update.segments[-1].end < Endpointing.pause + 0.1 for now, update in finals)
    now, first = found[0]
    assert (first.kind, first.turn) == ("partial", 0) and now < 2
    late = [update for now, update in found if update.kind == "partial" and now > finals[update.turn][0]]
    assert not late


def test_a_turn_is_revised_once_its_later_neighbours_change_it(talker, monkeypatch):
    finalize = session.finalize

    def counting_later_turns(*given):
        events = finalize(*given)
        return [replace(e, segment=replace(e.segment, text=str(len(e.turn.context.future)))) for e in events]

    monkeypatch.setattr(session, "finalize", counting_later_turns)
    found = follow(talker.session(context="both", beam=1, partials=False))
    assert [f"{update.kind[0]}{update.turn}={update.text}" for _, update in found] == [
        *("f0=0", "f1=0", "f2=0", "r0=2", "f3=0", "r1=2", "r2=1")
    ]
    assert {update.kind for _, update in follow(talker.session(context="both", partials=False, revisions=False))} == {
        "final"
    }


def test_a_turn_that_was_decoded_in_its_pause_is_not_decoded_again_and_comes_out_the_same(talker, monkeypatch):
    def settled(partials):
        found = follow(talker.session(context="both", beam=2, partials=partials), recording)
        return sorted((update.turn, update.kind, update.segments) for _, update in found if update.kind != "partial")

    recording, heard, identify = (
        spoken(1, "yes", 0.35, "no", 1.5, "yes", 1.5, "no", 1.5, "yes", 1),
        [],
        session.identify,
    )
    plain = settled(partials=False)
    monkeypatch.setattr("steermoe.live.BUSY", np.inf)
    monkeypatch.setattr(session, "identify", lambda model, turns: heard.extend(turns) or identify(model, turns))
    assert settled(partials=True) == plain
    spans = [(turn.start, turn.seconds) for turn in heard]
    assert len(set(spans)) == len(spans) > len({turn for turn, *_ in plain})  # one pause did not end its turn


def test_a_session_refuses_what_it_cannot_take(talker):
    for samples in (np.zeros((2, 9)), np.zeros(9, np.int16), np.array([np.nan])):
        with pytest.raises(SteerMoEError, match="one channel of finite floats"):
            talker.session().push(samples)
    with pytest.raises(SteerMoEError, match="need the whole recording"):
        talker.session(speakers=True)
    (live := talker.session()).close()
    with pytest.raises(SteerMoEError, match="closed"):
        live.push(sound(1))


@pytest.mark.real
def test_the_default_ends_with_the_words_of_the_file(model):
    texts = {update.turn: update.text for _, update in follow(model.session(), step=8000)}
    assert " ".join(texts.values()) == model.transcribe(TALK, rate=16000).text


@pytest.mark.parametrize(("codec", "kind", "rate"), [("pcm_s16le", "s16le", 24000), ("pcm_alaw", "alaw", 8000)])
def test_bare_samples_may_be_cut_anywhere(codec, kind, rate):
    content, decode = encode(sound(1), kind, codec, rate), RawDecoder(codec, rate)
    found = np.concatenate([decode(content[start : start + 333]) for start in range(0, len(content), 333)])
    assert len(found) > 15_900 and np.abs(found - sound(1)[: len(found)])[50:].max() < 0.06


@pytest.mark.parametrize(
    ("kind", "codec", "rate"), [("wav", "pcm_s16le", None), ("ogg", "libopus", None), ("s16le", "pcm_s16le", 16000)]
)
def test_a_pipe_gives_samples_before_its_end(kind, codec, rate):
    pipe = io.BytesIO(content := encode(TALK, kind, codec))
    pieces = read_pipe(pipe, rate)
    first = next(pieces)
    assert pipe.tell() < len(content) / 5
    assert len(first) + sum(map(len, pieces)) == pytest.approx(len(TALK), abs=400)


def test_lines_come_for_what_was_heard_before_an_error(talker, capsys):
    def source():
        yield TALK
        raise SteerMoEError("unplugged")

    with pytest.raises(SteerMoEError, match="unplugged"):
        captions.run(source(), lambda: talker, DecodeOptions(beam=1), "jsonl")
    lines = [*map(json.loads, capsys.readouterr().out.splitlines())]
    assert [line["turn"] for line in lines if line["event"] == "final"] == [0, 1, 2, 3]
    with pytest.raises(SteerMoEError, match="need --rate"):
        captions.run(read_pipe(io.BytesIO(b"no audio" * 999), None), lambda: talker, DecodeOptions(), None)


def test_a_microphone_is_read_at_its_own_rate(monkeypatch):
    class Stream(io.BytesIO):
        samplerate = 44100.0

        def __init__(self, device, channels, dtype):
            if device != 2:
                raise ValueError("No input device matching 'usb'")
            super().__init__(encode(sound(1), "s16le", rate=44100))

        def read(self, frames):
            return super().read(2 * frames), False

    monkeypatch.setitem(sys.modules, "sounddevice", SimpleNamespace(RawInputStream=Stream, PortAudioError=OSError))
    found = np.concatenate([piece for piece, _ in zip(read_microphone("2"), range(10), strict=False)])
    assert len(found) > 7900 and np.abs(found - sound(1)[: len(found)])[50:].max() < 0.03
    with pytest.raises(SteerMoEError, match="No input device"):
        next(read_microphone("usb"))
    monkeypatch.setitem(sys.modules, "sounddevice", None)
    with pytest.raises(SteerMoEError, match=r"steermoe\[microphone\]"):
        next(read_microphone(None))
