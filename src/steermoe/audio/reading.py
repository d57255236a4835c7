"""The one audio reader: any file that FFmpeg decodes, or an array, to a stream at 16 kHz."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from steermoe.audio.arrays import Tensor, array_frames, as_array
from steermoe.audio.framing import split
from steermoe.audio.tracks import LENGTH_TOLERANCE, ROUNDING, Findings, open_track
from steermoe.errors import SteerMoEError, naming
from steermoe.transcripts.results import Loss, describe_losses

SAMPLE_RATE = 16_000
BLOCK = 960 * 512  # samples: a little over 30 s, so that a clip is mixed down in one piece
SEEK_MARGIN = 1.0  # seconds decoded before a segment, for the codec to settle

Waveform = NDArray[np.float32]
Audio = str | os.PathLike[str] | bytes | BinaryIO | NDArray[Any] | Tensor | Mapping[str, Any]
Frames = Iterator[tuple[float, av.AudioFrame]]  # each after its time, in seconds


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


@dataclass
class Sound:
    """Audio that is open. It can be read any number of times, a `BLOCK` at a time."""

    name: str
    source: BinaryIO | NDArray[Any]
    span: Span
    rate: int | None
    limit: float  # seconds
    track: int | None
    salvage: bool  # what cannot be read becomes silence and is noted in `lost`, instead of being an error
    findings: Findings = field(default_factory=Findings)
    _clip: Waveform | None = field(default=None, init=False)  # all of it, once read, if it is less than a block

    @property
    def lost(self) -> tuple[Loss, ...]:
        """The damage within `span`, as far as that has been read."""
        start, stop = self.span.start, np.inf if self.span.duration is None else self.span.start + self.span.duration
        return tuple(loss for loss in self.findings.lost if loss.start < stop and (loss.end or np.inf) > start)

    def channels(self) -> Iterator[Waveform]:
        """Blocks of (channels, samples)."""
        if self._clip is not None:
            yield self._clip
            return
        findings = Findings()  # its own, since another reading may be under way
        try:
            with naming(self.name):
                if isinstance(self.source, np.ndarray):
                    frames = array_frames(self.source, self.rate)
                else:
                    frames = _file_frames(self.source, self.span.start, self.track, findings)
                samples = 0
                for block in _blocks(frames, self.span):
                    self._note(findings)
                    if (samples := samples + block.shape[1]) > self.limit * SAMPLE_RATE:
                        raise TooLong(f"{self.name}: is longer than {self.limit:g} s")
                    if not np.isfinite(block).all():
                        raise ValueError("has samples that are NaN or infinite")
                    picked = pick_channel(block, self.span.channel)
                    self._clip = picked if samples < BLOCK else None
                    yield picked
                self._note(findings)
        except ValueError as error:
            self._note(findings)
            raise SteerMoEError(f"{self.name}: {error}") from error

    def _note(self, findings: Findings) -> None:
        self.findings = findings
        if self.lost and not self.salvage:
            raise SteerMoEError(f"{self.name}: {describe_losses(self.lost)}")

    def mono(self) -> Iterator[Waveform]:
        return map(mix_down, self.channels())


@contextmanager
def open_audio(
    audio: Audio,
    span: Span = WHOLE,
    rate: int | None = None,
    name: str | None = None,
    limit: float = np.inf,
    track: int | None = None,
    salvage: bool = False,
) -> Iterator[Sound]:
    """An array needs its `rate`. A pipe goes to a temporary file first, since a file's index may be at its end."""
    name = name or audio_name(audio)
    try:
        audio, rate = as_array(audio, rate)
    except ValueError as error:
        raise SteerMoEError(f"{name}: {error}") from error
    with ExitStack() as files:
        with naming(name):
            source: Any = io.BytesIO(audio) if isinstance(audio, bytes) else audio
            if isinstance(audio, str | os.PathLike):
                source = files.enter_context(Path(audio).open("rb"))
            if not isinstance(source, np.ndarray):
                if not hasattr(source, "seekable") or isinstance(source, io.TextIOBase):
                    raise SteerMoEError(f"{name}: give a path, a binary file, its bytes, an array or a tensor")
                if not source.seekable():
                    pipe, source = source, files.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(pipe, source)
        yield Sound(name, source, span, rate, limit, track, salvage)


def read_audio(audio: Audio, limit: float, span: Span = WHOLE, rate: int | None = None) -> Waveform:
    """`span` of `audio` as one clip. More than `limit` seconds is refused, and so is damage."""
    with open_audio(audio, span, rate, limit=limit) as sound:
        return np.concatenate(list(sound.mono()))


class TooLong(SteerMoEError):
    pass


def _file_frames(file: BinaryIO, start: float, number: int | None, findings: Findings) -> Frames:
    """From `start` or before it."""
    parts = split(file)
    if start > SEEK_MARGIN and len(parts) == 1:
        with open_track(parts[0], number) as track:
            findings.track, findings.tracks = track.number, len(track.media.streams.audio)
            rate, frames, first = track.stream.codec_context.sample_rate, track.frames(findings, None), None
            if track.format != "mpegts":  # whose timestamps begin anew wherever recordings were joined
                with suppress(av.FFmpegError):
                    track.seek(start - SEEK_MARGIN)
                    first = next(frames, None)
            # A seek can land late, and after a change of rate FFmpeg miscounts the time. Then all is decoded.
            if first and first[0] <= start and first[1].rate == rate:
                yield from chain([first], frames)
                return
    end = 0.0
    for part in parts:
        try:
            with open_track(part, number) as track:
                findings.track, findings.tracks = track.number, len(track.media.streams.audio)
                for time, frame in track.frames(findings, end):
                    end = time + frame.samples / frame.rate
                    yield time, frame
        except ValueError:
            if not end:
                raise
            findings.lose(end, None)
    if findings.lost and not end:
        findings.lost.clear()
        raise ValueError("is damaged or cut off: none of it can be read")


def _blocks(frames: Frames, span: Span) -> Iterator[Waveform]:
    """Blocks of (channels, samples) that cover `span`."""
    wanted = np.inf if span.duration is None else round(span.duration * SAMPLE_RATE)
    held: list[Waveform] = []
    taken = 0
    for second in _seconds(frames, span.start):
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


def _seconds(frames: Frames, start: float) -> Iterator[Waveform]:
    """From `start` on, in pieces of (samples, channels), with as many channels as the first has."""
    skip, width = None, 0
    for time, piece in _resampled(frames):
        if skip is None:
            skip, width = round((start - time) * SAMPLE_RATE), piece.shape[1]
            yield from _silence(-skip, width)
        if len(kept := piece[max(0, skip) :]):
            yield kept if kept.shape[1] == width else np.repeat(mix_down(kept.T)[:, None], width, axis=1)
        skip -= len(piece)


def _resampled(frames: Frames) -> Iterator[tuple[float, Waveform]]:
    """Pieces of (samples, channels) without gaps, each after the time at which the first begins.

    FFmpeg's `aresample=async` would fill the gaps too, but it holds the whole of each in memory.
    """
    resampler: av.AudioResampler | None = None
    kind = None
    begins, end, made, width = 0.0, 0.0, 0, 1

    def pieces(frame: av.AudioFrame | None) -> Iterator[tuple[float, Waveform]]:
        nonlocal made
        done: list[av.AudioFrame] = resampler.resample(frame) if resampler else []
        for piece in done:
            made += piece.samples
            yield begins, np.asarray(piece.to_ndarray(), np.float32).reshape(piece.samples, -1)

    try:
        for time, frame in frames:
            if resampler is None:
                begins = end = time
            gap, own = time > end + ROUNDING / 2, (frame.rate, frame.format.name, frame.layout.name)
            if gap or own != kind:
                yield from pieces(None)
                for silence in _silence(round((time - begins) * SAMPLE_RATE) - made if gap else 0, width):
                    made += len(silence)
                    yield begins, silence
                # Interleaved, because PyAV cannot safely count the planes of eight or more channels.
                resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE, frame_size=SAMPLE_RATE)
                kind, width = own, frame.layout.nb_channels
            end, frame.pts = time + frame.samples / frame.rate, None
            yield from pieces(frame)
        yield from pieces(None)
    except av.FFmpegError as error:
        raise ValueError(f"is damaged, or cannot be resampled ({error.strerror})") from error


def _silence(samples: int, channels: int) -> Iterator[Waveform]:
    for done in range(0, samples, SAMPLE_RATE):
        yield np.zeros((min(SAMPLE_RATE, samples - done), channels), np.float32)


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
