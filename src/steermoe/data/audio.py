"""The one audio reader: any file that FFmpeg decodes, or an array, to 16 kHz mono."""

import io
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from steermoe.errors import SteerMoEError, naming

SAMPLE_RATE = 16_000
MAX_CHANNELS = 8
SEEK_MARGIN = 1.0  # seconds decoded before a segment, for the codec to settle
LENGTH_TOLERANCE = 0.25  # seconds by which a header's or a manifest's length may be off

Waveform = NDArray[np.float32]
Audio = str | os.PathLike[str] | bytes | NDArray[Any]


@dataclass(frozen=True)
class Span:
    """A part of a recording. Without a `duration` it runs to the end; without a `channel` all are mixed."""

    start: float = 0.0
    duration: float | None = None
    channel: int | None = None


WHOLE = Span()


def audio_name(audio: Audio) -> str:
    return os.fspath(audio) if isinstance(audio, str | os.PathLike) else f"<{type(audio).__name__}>"


def read_audio(audio: Audio, limit: float, span: Span = WHOLE, rate: int | None = None) -> Waveform:
    """Decode `span` of `audio`; an array needs its `rate`. More than `limit` seconds is refused."""
    name = audio_name(audio)
    try:
        with naming(name):
            if isinstance(audio, np.ndarray):
                channels = _gather(_array_frames(audio, rate), span, limit)
            elif isinstance(audio, bytes | str | os.PathLike):
                with io.BytesIO(audio) if isinstance(audio, bytes) else Path(audio).open("rb") as file:
                    channels = _decode(file, span, limit)
            else:
                raise ValueError("give a path, the bytes of a file, or a NumPy array")
        if not np.isfinite(channels).all():
            raise ValueError("has samples that are NaN or infinite")
        if span.channel is None:
            return _mix_down(channels)
        if span.channel >= len(channels):
            raise ValueError(f"has no channel {span.channel}; they count from 0 to {len(channels) - 1}")
        return channels[span.channel]
    except ValueError as error:
        raise SteerMoEError(f"{name}: {error}") from error


def _decode(file: BinaryIO, span: Span, limit: float) -> Waveform:
    if not file.seekable():
        file = io.BytesIO(file.read())
    check_whole(file)
    try:
        # With no protocol allowed, a playlist cannot make FFmpeg open anything but these bytes.
        with av.open(file, "r", options={"protocol_whitelist": "none"}) as media:
            if not media.streams.audio:
                raise ValueError("has no audio track")
            stream = media.streams.audio[0]
            tick = float(stream.time_base or 1)
            origin = (stream.start_time or 0) * tick
            if span.start > SEEK_MARGIN:
                media.seek(int((origin + span.start - SEEK_MARGIN) / tick), stream=stream)
            channels = _gather(media.decode(stream), span, limit, origin)
            end, stated = span.start + channels.shape[1] / SAMPLE_RATE, _stated_seconds(media, stream)
            if span.duration is None and end < stated - LENGTH_TOLERANCE:
                raise ValueError(f"is cut off: {end:.1f} of {stated:.1f} s are there")
            return channels
    except av.FFmpegError as error:
        raise ValueError(f"is not audio, or is damaged or cut off ({error.strerror})") from error


def _stated_seconds(media: Any, stream: Any) -> float:
    """The track's length on record; 0 where FFmpeg has only a guess from the bit rate, or a video's length."""
    format = media.format.name.split(",")[0]
    if format == "matroska" and len(media.streams) == 1:
        return (media.duration or 0) / av.time_base - float((stream.start_time or 0) * stream.time_base)
    # Only an MP3 with a Xing header, which also gives the start, has its frames counted.
    if format in ("flac", "mov", "aiff") or (format == "mp3" and stream.start_time):
        return float((stream.duration or 0) * stream.time_base)
    return 0.0


def check_whole(file: BinaryIO) -> None:
    """FFmpeg reads a cut-off WAV or Ogg file as a shorter one; their framing tells the difference."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - 2**16))  # an Ogg page is smaller than this
    tail = file.read()
    file.seek(0)
    head = file.read(8)
    file.seek(0)
    if not size:
        raise ValueError("is empty")
    if head[:4] == b"RIFF":
        stated = int.from_bytes(head[4:], "little")
        # Some writers miscount the header, and those that write to a pipe leave a huge placeholder.
        whole = stated <= size + 64 or stated >= 0x7FFF0000
    elif head[:4] == b"OggS":
        page = tail[tail.rfind(b"OggS\0") :]
        whole = len(page) > 27 and len(page) >= 27 + page[26] + sum(page[27 : 27 + page[26]])
    else:
        whole = True
    if not whole:
        raise ValueError("is cut off: it ends before the length that its header gives")


def _array_frames(array: NDArray[Any], rate: int | None) -> Iterator[av.AudioFrame]:
    if rate is None or rate <= 0:
        raise ValueError("an array needs its sample rate: pass rate=")
    planes, rate = np.atleast_2d(array), round(rate)
    planes = planes.T if array.ndim == 2 and planes.shape[0] > planes.shape[1] else planes
    if planes.ndim != 2 or len(planes) > MAX_CHANNELS or planes.dtype.kind not in "if":
        raise ValueError(f"give signed samples in up to {MAX_CHANNELS} channels, not {array.dtype}{array.shape}")
    full_scale = -np.iinfo(planes.dtype).min if planes.dtype.kind == "i" else 1
    for start in range(0, planes.shape[1], rate):
        second = np.ascontiguousarray(planes[:, start : start + rate] / full_scale, dtype=np.float32)
        frame = av.AudioFrame.from_ndarray(second, format="fltp", layout=f"{len(planes)}c")
        frame.rate = rate
        yield frame


def _gather(frames: Iterable[av.AudioFrame], span: Span, limit: float, origin: float = 0.0) -> Waveform:
    """Resample `frames` until `span` is covered or `limit` is passed: (channels, samples)."""
    # Interleaved, because PyAV cannot safely count the planes of eight or more channels.
    resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE, frame_size=SAMPLE_RATE)
    most = round(limit * SAMPLE_RATE)
    wanted = most + 1 if span.duration is None else min(most + 1, round(span.duration * SAMPLE_RATE))
    pieces: list[av.AudioFrame] = []
    skip = None
    for frame in frames:
        if skip is None:
            position = (frame.time or 0.0) - origin if span.start > SEEK_MARGIN else 0.0
            skip = max(0, round((span.start - position) * SAMPLE_RATE))
        frame.pts = None
        pieces += resampler.resample(frame)
        if len(pieces) >= math.ceil((skip + wanted) / SAMPLE_RATE):
            break
    else:
        pieces += resampler.resample(None)
    samples = [piece.to_ndarray().reshape(piece.samples, -1) for piece in pieces]
    found = np.concatenate(samples)[skip:][:wanted] if samples else np.empty((0, 1))
    if len(found) > most:
        raise ValueError(f"is longer than the encoder's {limit:g} s window; split it into shorter clips")
    if not len(found):
        raise ValueError(f"has no audio from {span.start:g} s on" if span.start else "has no samples")
    if span.duration is not None and len(found) < wanted - LENGTH_TOLERANCE * SAMPLE_RATE:
        raise ValueError(f"ends before {span.start + span.duration:g} s, where the segment should")
    return np.ascontiguousarray(found.T, dtype=np.float32)


def _mix_down(channels: Waveform) -> Waveform:
    """Average the channels, first flipping any that would cancel the loudest."""
    if len(channels) == 1:
        return channels[0]
    loudest = channels[np.square(channels).sum(axis=1).argmax()]
    signs = np.where(channels @ loudest < 0, -1, 1)
    return (signs @ channels / len(channels)).astype(np.float32)
