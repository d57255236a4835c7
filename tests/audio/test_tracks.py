"""Gaps, joins, tracks and damage, judged by where the sound lies."""

import io
import tempfile
import tracemalloc
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import CONTAINERS, encode, mux, overwritten, sound

from steermoe import SteerMoEError
from steermoe.audio.framing import TS_PACKET
from steermoe.audio.reading import Span, open_audio, read_audio
from steermoe.corpora.header import read_header

RATE = 16000
KINDS = CONTAINERS | {"mp3": ("mp3", "libmp3lame"), "aac": ("adts", "aac")}
OPENING = 0.15  # the share of a `long_file` that holds its headers and first packets, at most
CLIP = sound(2.0)
# Pauses before and after its middle show whether the times hold around damage there.
LONG = np.concatenate([sound(1.0), np.zeros(RATE, "f"), sound(8.0), np.zeros(RATE, "f"), sound(1.0)])


@cache
def long_file(kind):
    if kind == "m4a":  # with one index, which FFmpeg can move to the front only of a file that has a name
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "a.m4a")
            content = io.BytesIO(encode(LONG, *KINDS["mp4"]))
            with av.open(content) as source, av.open(path, "w", options={"movflags": "faststart"}) as file:
                stream = file.add_stream_from_template(source.streams[0])
                for packet in source.demux():
                    packet.stream = stream
                    file.mux([packet] if packet.size else [])
            return path.read_bytes()
    if kind == "mp4":  # in fragments, as it is streamed
        return mux("mp4", "aac", [[(0, LONG)]], movflags="frag_keyframe+delay_moov")
    return encode(LONG, *KINDS[kind])


def salvaged(content, **options):
    with open_audio(content, salvage=True, **options) as opened:
        return np.concatenate(list(opened.mono())), opened.lost


def sounding(samples):
    """For each fiftieth of a second."""
    return np.pad(samples, (0, -len(samples) % 320)).reshape(-1, 320).std(axis=1) > 0.05


def loud(samples):
    """The times at which sound starts and stops."""
    return list(np.flatnonzero(np.diff(sounding(samples), prepend=False, append=False)) / 50)


def near(*times):
    return pytest.approx(times, abs=0.2)


@pytest.mark.parametrize("kind", ["mp4", "webm", "ts"])
def test_sound_that_starts_after_the_picture(kind):
    content = mux(*KINDS[kind], [[(5, CLIP)]], video=8)
    assert loud(read_audio(content, 30)) == near(5, 7)
    assert loud(read_audio(content, 30, Span(4, 2))) == near(1, 2)
    assert loud(read_audio(content, 30, Span(6.5))) == near(0, 0.5)
    assert read_header("late", content).seconds > 6.8


@pytest.mark.parametrize("kind", ["mp4", "webm", "ts", "ogg"])
def test_a_gap_is_silence_and_not_damage(kind):
    content = mux(*KINDS[kind], [[(0, CLIP), (7, CLIP)]], **({"page_duration": "20000"} if kind == "ogg" else {}))
    assert loud(read_audio(content, 30)) == near(0, 2, 7, 9)
    assert loud(read_audio(content, 30, Span(5, 3))) == near(2, 3)
    assert [read_header("gap", content).seconds] == near(9)


def test_a_long_gap_takes_no_memory():
    content = mux(*KINDS["webm"], [[(0, CLIP), (3000, CLIP)]])
    tracemalloc.start()
    with open_audio(content) as opened:
        seconds = sum(map(len, opened.mono())) / RATE
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [seconds] == near(3002) and peak < 20e6


def test_a_clock_that_jumps_by_years_is_not_waited_for(caplog):
    assert loud(read_audio(mux(*KINDS["webm"], [[(0, CLIP), (1e8, CLIP)]]), 30)) == near(0, 4)
    assert "timestamps jump" in caplog.text


@pytest.mark.parametrize("change", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_files_joined_end_to_end(kind, change):
    later = np.concatenate([np.zeros(RATE, "f"), CLIP])
    second = encode(np.stack([later, later / 2]), *KINDS[kind], 48000) if change else encode(later, *KINDS[kind])
    content = encode(CLIP, *KINDS[kind]) + second
    assert loud(read_audio(content, 30)) == pytest.approx([0, 2, 3, 5], abs=0.3)
    assert loud(read_audio(content, 30, Span(2.5, 2))) == pytest.approx([0.5, 2], abs=0.3)
    assert read_header("joined", content).seconds == pytest.approx(5, abs=0.4)


@pytest.mark.parametrize("kind", KINDS)
def test_zeros_after_the_last_packet(kind):
    content = encode(CLIP, *KINDS[kind])
    assert loud(read_audio(content + bytes(100_000), 30)) == near(0, 2)


def test_rf64():
    content = encode(CLIP, rf64="always")
    piped = content[:20] + bytes(24) + content[44:]
    for whole in (content, piped):
        np.testing.assert_array_equal(read_audio(whole, 30), read_audio(encode(CLIP), 30))
    with pytest.raises(SteerMoEError, match="cut off"):
        read_audio(content[:30000], 30)


@pytest.mark.parametrize("kind", ["mp4", "webm", "ts", "ogg"])
def test_the_default_track_is_read_unless_another_is_chosen(kind):
    content = mux(*KINDS[kind], [[(0, sound(1.0))], [(0, CLIP)]], default=1)
    flagged = kind in ("mp4", "webm")
    assert loud(read_audio(content, 30)) == near(0, 2 if flagged else 1)
    assert [loud(salvaged(content, track=track)[0]) for track in (0, 1)] == [near(0, 1), near(0, 2)]
    with pytest.raises(SteerMoEError, match="no audio track 2; they count from 0 to 1"):
        salvaged(content, track=2)


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("kind", [kind for kind in [*KINDS, "m4a"] if kind != "wav"])
def test_bad_packets_are_named_and_the_rest_keeps_its_times(kind, noise):
    content = overwritten(long_file(kind), 0.5, 1500, noise)
    samples, lost = salvaged(content)
    times = loud(samples)
    assert times[:3] + times[-3:] == pytest.approx([0, 1, 2, 10, 11, 12], abs=0.3)
    assert lost and all(4 < loss.start < loss.end < 10.1 for loss in lost)
    for start, end in zip(times[3:-3:2], times[4:-3:2], strict=True):
        assert any(loss.start - 0.2 < start and end < loss.end + 0.2 for loss in lost)
    with pytest.raises(SteerMoEError, match=r"damaged or cut off: the sound is lost from \d"):
        read_audio(content, 30)
    assert loud(read_audio(content, 30, Span(0, 3))) == near(0, 1, 2, 3)


@pytest.mark.parametrize("kind", ["webm", "ogg", "flac"])
def test_damage_to_the_first_packets_is_named(kind):
    content = long_file(kind)
    with av.open(io.BytesIO(content)) as file:
        first = next(file.demux()).pos
    first += -3 if kind == "webm" else 30  # the block's header, or what a checksum covers
    samples, lost = salvaged(content[:first] + b"\1" * 300 + content[first + 300 :])
    assert lost[0].start == 0 and loud(samples)[-3:] == near(10, 11, 12)


@pytest.mark.parametrize(("kind", "table"), [("mp4", b"trun"), ("m4a", b"stsz")])
def test_packets_whose_sizes_were_wiped_from_the_index_are_named(kind, table):
    content = long_file(kind)
    lost = salvaged(overwritten(content, (content.index(table) + 40) / len(content), 360))[1]
    assert lost[0].start < 1


@pytest.mark.parametrize("kind", [*KINDS, "m4a"])
def test_a_download_cut_short_gives_what_is_there(kind):
    content = long_file(kind)
    samples, (loss,) = salvaged(content[: len(content) * 2 // 3 + 7])
    assert loud(samples)[:3] == near(0, 1, 2) and 5 < len(samples) / RATE < 10
    assert [loss.start] == near(len(samples) / RATE) and (loss.end is None or [loss.end] == near(12))


def test_a_video_cut_short_is_seen():
    content = mux(*KINDS["webm"], [[(0, LONG)]], video=14)
    assert [salvaged(content[: len(content) // 2])[1][0].end] == near(12)


@pytest.mark.parametrize("spared", [0, 100])
def test_a_flac_whose_first_frames_are_gone_keeps_its_times(spared):
    content = long_file("flac")
    first = content.index(b"\xff\xf8", 8000) + spared  # past the padding
    samples, (loss,) = salvaged(content[:first] + bytes(2500) + content[first + 2500 :])
    assert (loss.start, len(samples)) == (0, len(LONG)) and 0.1 < loss.end < 0.4


def test_a_flac_that_was_copied_out_of_a_longer_one_is_not_damaged():
    with av.open(io.BytesIO(long_file("flac"))) as file:
        packets = [(packet.pos, packet.pts) for packet in file.demux() if packet.size]
    (first, _), (later, skipped) = packets[0], packets[50]
    head = bytearray(long_file("flac")[:first])
    head[22:26] = (len(LONG) - skipped).to_bytes(4)  # its count of samples
    assert len(read_audio(bytes(head) + long_file("flac")[later:], 30)) == len(LONG) - skipped


def test_damage_before_the_last_ogg_page_is_named_to_the_end():
    (loss,) = salvaged(overwritten(long_file("ogg"), 0.95, 100))[1]
    assert [loss.start] == near(11) and loss.end is None


@pytest.mark.parametrize("kind", [*CONTAINERS, "m4a", "mp3"])
@settings(max_examples=30)
@given(place=st.integers(0, 999), size=st.integers(0, 4000), noise=st.booleans())
def test_any_damage_gives_the_sound_or_names_the_loss(kind, place, size, noise):
    content, overwrites = long_file(kind), bool(size % 3)
    start, stop = place / 1000, place / 1000 + size / len(content) if overwrites else 1
    damaged = overwritten(content, start, size, noise) if overwrites else content[: int(start * len(content))]
    try:
        samples, lost = salvaged(damaged, limit=4000)
    except SteerMoEError as error:
        assert "\n" not in str(error) and start < OPENING
        return
    # PCM has no framing, MPEG-TS records no length, and a file may begin with junk if it has no header.
    at_an_end = start < 0.02 or (stop > 0.98 if overwrites else len(damaged) % TS_PACKET == 0)
    unseen = {"wav": overwrites, "ts": at_an_end, "mp3": start < 0.02}.get(kind, False)
    expected = sounding(salvaged(content)[0])
    missing = np.flatnonzero(expected & ~np.resize(sounding(np.pad(samples, (0, 13 * RATE))), len(expected))) / 50
    named = [any(loss.start - 0.2 < time < (loss.end or np.inf) + 0.2 for loss in lost) for time in missing]
    assert unseen or named.count(False) / 50 < 0.3
    # Matroska is read on from its next cluster, and Ogg from its next page.
    assert start < OPENING or len(missing) / 50 < 12 * (stop - start) + (5.5 if kind == "webm" else 2.5)
