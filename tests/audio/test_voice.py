import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from tiny import CONTAINERS, encode, sample, sound, spoken

from steermoe import SteerMoEError
from steermoe.audio.reading import BLOCK, Span, open_audio
from steermoe.audio.spans import cut, read_spans
from steermoe.audio.voice import find_turns


def turns(samples, longest=30):
    with open_audio(samples, rate=16000) as opened:
        return list(find_turns(opened.mono(), longest))


@pytest.mark.parametrize("gain", [1, 0.01])
def test_turns_are_found_where_they_are_across_blocks(gain):
    recording = spoken(27, "meeting", 40, "yes", 3, "order")
    found = turns(recording * gain)
    starts = np.cumsum([27, len(sample("meeting")) / 16000 + 40, len(sample("yes")) / 16000 + 3])
    assert [piece.start for piece in found] == pytest.approx(starts, abs=0.4)
    assert sum(np.square(piece.samples).sum() for piece in found) > 0.999 * np.square(recording * gain).sum()


@pytest.mark.parametrize("fault", ["far", "rumble"])
@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_quiet_voice_gets_its_turn_in_any_container(kind, fault):
    near, far = spoken("meeting", 3), sample("question")
    time = np.arange(len(near) + len(far)) / 16000
    rumble = 0.3 * np.sin(2 * np.pi * 31 * time) + 0.3 * np.sin(2 * np.pi * 47 * time)
    samples = np.concatenate([near, far / 160]) if fault == "far" else np.concatenate([near, far]) / 40 + rumble
    with open_audio(encode(samples, *CONTAINERS[kind])) as opened:
        found = list(find_turns(opened.mono(), 30))
    voiced = np.abs(np.concatenate([near, far])) > 0.05
    for piece in found:
        voiced[round(piece.start * 16000) : round(piece.end * 16000)] = False
    assert voiced.sum() < 160 and len(found) > 1 and found[-1].start > len(near) / 16000 - 1


def test_speech_without_a_pause_is_cut_with_nothing_lost_or_doubled():
    word = sample("meeting")[4000:30000]
    found = turns(np.tile(word, 50), longest=10)
    assert max(piece.end - piece.start for piece in found) <= 10
    assert all(piece.end == pytest.approx(later.start) for piece, later in pairwise(found))
    assert found[-1].end == pytest.approx(50 * len(word) / 16000, abs=0.1)


def test_memory_and_times_hold_over_a_long_stream():
    block = np.resize(spoken(1, "meeting", 30), BLOCK)
    turns(block)
    peaks = []
    for count in (4, 40):
        tracemalloc.start()
        starts = [piece.start for piece in find_turns((block.copy() for _ in range(count)), 30)]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    assert starts == pytest.approx(starts[0] + np.arange(40) * BLOCK / 16000, abs=0.1)


def test_spans_are_cut_from_one_reading_in_any_order_and_may_overlap():
    stereo = np.stack([sound(100), sound(100, 1)])
    spans = [Span(95, None, 1), Span(29, 5, 0), Span(1, 70, 1), Span(30, 1, 1)]
    with open_audio(encode(stereo, codec="pcm_f32le")) as opened:
        for span, samples in cut(opened, spans):
            np.testing.assert_array_equal(
                samples, stereo[span.channel, span.start * 16000 :][: span.duration and span.duration * 16000]
            )
        assert [len(samples) for _, samples in cut(opened, [Span(99, 5)])] == [16000]
        with pytest.raises(SteerMoEError, match="turn at 101 s"):
            list(cut(opened, [Span(101, 5)]))


def test_rttm_as_people_save_it(tmp_path):
    lines = [
        "\ufeff;; comment",
        "SPKR-INFO a 1 <NA> <NA> <NA> unknown Zoë",
        "SPEAKER a 1\t0.5  2 <NA> <NA> Zoë <NA> <NA>",
        "",
    ]
    (path := tmp_path / "a.rttm").write_text("\r\n".join(lines), encoding="utf-8")
    assert read_spans(path, "utf-8-sig") == {"a": [Span(0.5, 2, speaker="Zoë")]}
    path.write_text("SPEAKER a 1 0,5 2 <NA> <NA> x")
    with pytest.raises(SteerMoEError, match="line 1"):
        read_spans(path, "utf-8-sig")
