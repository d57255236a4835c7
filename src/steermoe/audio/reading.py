"""The one audio reader: any file that FFmpeg decodes, or an array, to a stream at 16 kHz."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from steermoe.errors import SteerMoEError, naming

SAMPLE_RATE = 16_000
MAX_CHANNELS = 8
BLOCK = 960 * 512  # samples: a little over 30 s, so that a clip is mixed down in one piece
SEEK_MARGIN = 1.0  # seconds decoded before a segment, for the codec to settle
LENGTH_TOLERANCE = 0.25  # seconds by which a header's or a manifest's length may be off

Waveform = NDArray[np.float32]
Audio = str | os.PathLike[str] | bytes | BinaryIO | NDArray[Any]


@dataclass(frozen=True)
class Span:
    """A part of a recording. Without a `duration` it runs to the end; without a `channel` all are mixed."""

    start: float = 0.0
    duration: float | None = None
    channel: int | None = None
    speaker: str | None = None


WHOLE = Span()


def audio_name(audio: Audio) -> str:
    if isinstance(audio, str | os.PathLike):
        return os.fspath(audio)
    return name if isinstance(name := getattr(audio, "name", None), str) else f"<{type(audio).__name__}>"


@dataclass(frozen=True)
class Sound:
    """Audio that is open. It can be read any number of times, one after another, a `BLOCK` at a time."""

    name: str
    source: BinaryIO | NDArray[Any]
    span: Span
    rate: int | None
    limit: float  # seconds

    def channels(self) -> Iterator[Waveform]:
        """Blocks of (channels, samples)."""
        try:
            with naming(self.name):
                if isinstance(self.source, np.ndarray):
                    blocks = _resample(_array_frames(self.source, self.rate), self.span)
                else:
                    blocks = _decode(self.source, self.span)
                samples = 0
                for block in blocks:
                    if (samples := samples + block.shape[1]) > self.limit * SAMPLE_RATE:
                        raise TooLong(f"{self.name}: is longer than {self.limit:g} s")
                    if not np.isfinite(block).all():
                        raise ValueError("has samples that are NaN or infinite")
                    yield pick_channel(block, self.span.channel)
        except ValueError as error:
            raise SteerMoEError(f"{self.name}: {error}") from error

    def mono(self) -> Iterator[Waveform]:
        return map(mix_down, self.channels())


@contextmanager
def open_audio(
    audio: Audio, span: Span = WHOLE, rate: int | None = None, name: str | None = None, limit: float = np.inf
) -> Iterator[Sound]:
    """An array needs its `rate`. A pipe goes to a temporary file first, since a file's index may be at its end."""
    name = name or audio_name(audio)
    with ExitStack() as files:
        with naming(name):
            source: Any = io.BytesIO(audio) if isinstance(audio, bytes) else audio
            if isinstance(audio, str | os.PathLike):
                source = files.enter_context(Path(audio).open("rb"))
            if not isinstance(source, np.ndarray):
                if not hasattr(source, "seekable") or isinstance(source, io.TextIOBase):
                    raise SteerMoEError(f"{name}: give a path, a binary file, its bytes, or a NumPy array")
                if not source.seekable():
                    pipe, source = source, files.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(pipe, source)
        yield Sound(name, source, span, rate, limit)


def read_audio(audio: Audio, limit: float, span: Span = WHOLE, rate: int | None = None) -> Waveform:
    """`span` of `audio` as one clip. More than `limit` seconds is refused."""
    with open_audio(audio, span, rate, limit=limit) as sound:
        return np.concatenate(list(sound.mono()))


class TooLong(SteerMoEError):
    pass


def _decode(file: BinaryIO, span: Span) -> Iterator[Waveform]:
    check_whole(file)
    try:
        # With no protocol allowed, a playlist cannot make FFmpeg open anything but these bytes.
        with av.open(file, "r", options={"protocol_whitelist": "none"}) as media:
            if not media.streams.audio:
                raise ValueError("has no audio track")
            stream = media.streams.audio[0]
            tick, end = float(stream.time_base or 1), span.start
            origin = (stream.start_time or 0) * tick
            if span.start > SEEK_MARGIN:
                media.seek(int((origin + span.start - SEEK_MARGIN) / tick), stream=stream)
            for block in _resample(media.decode(stream), span, origin):
                end += block.shape[1] / SAMPLE_RATE
                yield block
            if span.duration is None and end < (stated := _stated_seconds(media, stream)) - LENGTH_TOLERANCE:
                raise ValueError(f"is cut off: {end:.1f} of {stated:.1f} s are there")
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


def _resample(frames: Iterable[av.AudioFrame], span: Span, origin: float = 0.0) -> Iterator[Waveform]:
    """Blocks of (channels, samples) that cover `span`."""
    wanted = np.inf if span.duration is None else round(span.duration * SAMPLE_RATE)
    held: list[Waveform] = []
    taken = 0
    for second in _seconds(frames, span.start, origin):
        held.append(second[: int(min(len(second), wanted - taken))])
        taken += len(held[-1])
        if sum(map(len, held)) >= BLOCK:
            block, rest = np.split(np.concatenate(held), [BLOCK])
            held = [rest]
            yield np.ascontiguousarray(block.T)
        if taken == wanted:
            break
    if not taken:
        raise ValueError(f"has no audio from {span.start:g} s on" if span.start else "has no samples")
    if span.duration is not None and taken < wanted - LENGTH_TOLERANCE * SAMPLE_RATE:
        raise ValueError(f"ends before {span.start + span.duration:g} s, where the segment should")
    if taken % BLOCK:
        yield np.ascontiguousarray(np.concatenate(held).T)


def _seconds(frames: Iterable[av.AudioFrame], start: float, origin: float) -> Iterator[Waveform]:
    """From `start` on, in pieces of (samples, channels)."""
    # Interleaved, because PyAV cannot safely count the planes of eight or more channels.
    resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE, frame_size=SAMPLE_RATE)
    skip = None
    for frame in chain(frames, [None]):
        if frame is not None:
            if skip is None:
                position = (frame.time or 0.0) - origin if start > SEEK_MARGIN else 0.0
                skip = max(0, round((start - position) * SAMPLE_RATE))
            frame.pts = None
        for piece in resampler.resample(frame):
            yield np.asarray(piece.to_ndarray(), np.float32).reshape(piece.samples, -1)[skip:]
            skip = max(0, (skip or 0) - piece.samples)


def pick_channel(channels: Waveform, channel: int | None) -> Waveform:
    if channel is not None and channel >= len(channels):
        raise ValueError(f"has no channel {channel}; they count from 0 to {len(channels) - 1}")
    return channels if channel is None else channels[channel : channel + 1]


def mix_down(channels: Waveform) -> Waveform:
    """Average the channels, first flipping any that would cancel the loudest."""
    if len(channels) == 1:
        return channels[0]
    loudest = channels[np.square(channels).sum(axis=1).argmax()]
    signs = np.where(channels @ loudest < 0, -1, 1).astype(np.float32)
    return signs @ channels / len(channels)
