"""A recording's length and channels, without decoding it."""

import io
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import av

from steermoe.audio.framing import split
from steermoe.audio.tracks import UNTIMED, Track, open_track
from steermoe.errors import SteerMoEError, naming


@dataclass(frozen=True)
class Header:
    seconds: float
    channels: int


def read_header(
    path: str, content: bytes | BinaryIO | None = None, track: int | None = None, salvage: bool = False
) -> Header:
    """Of the file at `path`, or of the `content` that goes by that name. With `salvage` it may be cut off."""
    given = io.BytesIO(content) if isinstance(content, bytes) else content
    headers: list[Header] = []
    try:
        with naming(path), Path(path).open("rb") if given is None else nullcontext(given) as file:
            for part in split(file):
                if part.cut and not salvage:
                    raise ValueError("is cut off: it ends before the length that its header gives")
                # A small probe, or FFmpeg reads seconds of every WAV file.
                with (
                    suppress(ValueError) if salvage and headers else nullcontext(),
                    open_track(part, track, max_probe_packets="1") as opened,
                ):
                    headers.append(Header(_seconds(opened), opened.stream.codec_context.layout.nb_channels))
        if not (seconds := sum(header.seconds for header in headers)):
            raise ValueError("has no samples")
    except ValueError as error:
        raise SteerMoEError(f"{path}: {error}") from error
    return Header(seconds, headers[0].channels)


def _seconds(track: Track) -> float:
    """Until its end, on a player's clock."""
    # Neither bare frames nor Matroska record a length here, and FFmpeg's guess from the bit rate can be far off.
    if track.stream.duration and track.format != "matroska" and (track.stated or track.format not in UNTIMED):
        return track.begins + track.stream.duration * track.tick - track.origin
    ticks = 0
    with suppress(av.FFmpegError):  # decoding will name the damage
        for packet in track.media.demux(track.stream):
            ticks += packet.duration or 0
    return max(ticks * track.tick, (track.stated or 0.0) - track.origin) if ticks else 0.0
