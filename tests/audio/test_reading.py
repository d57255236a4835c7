import numpy as np
import pytest
import torch
from tiny import FILES, encode, sound

from steermoe import SteerMoEError
from steermoe.audio.reading import Span, read_audio

CLIP = sound(4.0)


def assert_same_sound(found, expected):
    assert abs(len(found) - len(expected)) < 800
    length = min(len(found), len(expected))
    assert np.corrcoef(found[:length], expected[:length])[0, 1] > 0.95


@pytest.mark.parametrize("kind", FILES)
def test_the_format_is_read_from_the_content(tmp_path, kind):
    content = encode(CLIP, *FILES[kind])
    (tmp_path / "wrong.mp3").write_bytes(content)
    assert_same_sound(read_audio(content, 30), CLIP)
    assert_same_sound(read_audio(tmp_path / "wrong.mp3", 30), CLIP)


@pytest.mark.parametrize("kept", [0.02, 0.37, 0.8])
@pytest.mark.parametrize("kind", FILES)
def test_a_cut_off_file_is_refused(kind, kept):
    content = encode(CLIP, *FILES[kind])
    with pytest.raises(SteerMoEError, match=r"cut off|no samples"):
        read_audio(content[: int(kept * len(content))], 30)


def test_files_written_to_a_pipe_are_read_whole():
    wav = bytearray(encode(CLIP))
    for place in (4, wav.index(b"data") + 4):
        wav[place : place + 4] = b"\xff" * 4
    assert_same_sound(read_audio(bytes(wav), 30), CLIP)
    assert_same_sound(read_audio(encode(CLIP, *FILES["webm"], live="1"), 30), CLIP)


def test_a_wav_that_miscounts_only_its_own_header_is_whole():
    wav = bytearray(encode(CLIP))
    wav[4:8] = (len(wav) + 36).to_bytes(4, "little")
    assert_same_sound(read_audio(bytes(wav), 30), CLIP)


@pytest.mark.parametrize("weights", [(1, 0), (0, 1), (1, -1), (0, 0, 1, 0, 0, 0)])
def test_no_speech_is_lost_in_the_mix_down(weights):
    found = read_audio(encode(np.outer(weights, CLIP)), 30)
    assert_same_sound(found, CLIP)
    assert found.std() > 0.1 * CLIP.std()


@pytest.mark.parametrize(
    "array",
    [CLIP, CLIP.astype(np.float64), (CLIP * 32768).astype(np.int16), np.stack([CLIP] * 2), np.stack([CLIP] * 2, 1)],
)
def test_arrays(array):
    np.testing.assert_allclose(read_audio(array, 30, rate=16000), CLIP, atol=1e-4)


def test_an_array_is_resampled():
    assert_same_sound(read_audio(CLIP.repeat(3), 30, rate=48000), CLIP)


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (CLIP, None, "sample rate"),
        (CLIP * np.nan, 16000, "NaN"),
        (CLIP[:0], 16000, "no samples"),
        ([0.1], 8000, "path"),
    ],
)
def test_bad_arrays_are_refused(audio, rate, message):
    with pytest.raises(SteerMoEError, match=message):
        read_audio(audio, 30, rate=rate)


def test_a_clip_past_the_limit_is_refused_not_cut():
    assert len(read_audio(encode(sound(30)), 30)) == 480_000
    with pytest.raises(SteerMoEError, match="longer than 30 s"):
        read_audio(encode(sound(30.01)), 30)


@pytest.mark.parametrize("kind", ["wav", "flac", "opus", "mp3", "m4a"])
@pytest.mark.parametrize("start", [0.5, 33.25])
def test_a_segment_of_a_long_recording(kind, start):
    long = sound(40)
    found = read_audio(encode(long, *FILES[kind]), 30, Span(start, 2.0))
    assert_same_sound(found, long[int(start * 16000) :][:32000])


def test_a_channel_and_spans_that_are_not_there():
    stereo = encode(np.stack([CLIP, sound(4.0, 1)]))
    assert_same_sound(read_audio(stereo, 30, Span(channel=1)), sound(4.0, 1))
    for span, message in [(Span(channel=2), "no channel 2"), (Span(3, 5), "ends before"), (Span(9, 1), "no audio")]:
        with pytest.raises(SteerMoEError, match=message):
            read_audio(stereo, 30, span)


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(encode(CLIP))
    (tmp_path / "list.ffconcat").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(SteerMoEError, match="not audio"):
        read_audio("list.ffconcat", 30)


@pytest.mark.parametrize("samples", [100, 400, 1000])
def test_very_short_opus_files_are_read(samples):
    assert 0 < len(read_audio(encode(CLIP[:samples], *FILES["opus"]), 30)) < samples + 800


def test_tags_in_another_encoding_do_no_harm():
    content = encode(CLIP)
    assert_same_sound(read_audio(content.replace(b"Lavf", b"\xe9\xff\xfe\xe8"), 30), CLIP)


@pytest.mark.parametrize(
    "given",
    [
        lambda x: (x * 2**15).astype(np.int32),
        lambda x: (x * 2**15).astype(np.int64),
        lambda x: (x * 2**31).astype(np.int32),
        lambda x: x * 2**15,
        lambda x: torch.tensor(x[None], requires_grad=True),
        lambda x: {"array": x.tolist(), "sampling_rate": 16000},
    ],
)
def test_arrays_as_other_libraries_give_them(given):
    np.testing.assert_allclose(read_audio(given(sound(1.0)), 30, rate=16000), sound(1.0), atol=1e-4)


def test_an_open_file_is_not_taken_for_a_tensor(tmp_path):
    (tmp_path / "a.wav").write_bytes(encode(sound(1.0)))
    with (tmp_path / "a.wav").open("rb") as file:
        assert len(read_audio(file, 30)) == 16000
