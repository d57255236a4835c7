"""A recording's length and channels, without decoding it."""

import io
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import av

from steermoe.audio.framing import split
from steermoe.audio.tracks import UNTIMED, Track, open_track
from steermoe.errors import SteerMoEError, naming

ADTS_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350)  # Hz, by index
AAC_BLOCK = 1024  # samples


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
    spanned = track.begins + (track.stream.duration or 0) * track.tick - track.origin
    # Neither bare frames nor Matroska record a length here, and FFmpeg's guess from the bit rate can be far off.
    timed = track.stream.duration and track.format != "matroska" and (track.stated or track.format not in UNTIMED)
    if timed and track.format != "mpegts":  # whose timestamps begin anew wherever recordings were joined
        return spanned
    counted = 0.0
    with suppress(av.FFmpegError, IndexError):  # decoding will name the damage
        for packet in track.media.demux(track.stream):
            counted += _packet_seconds(track, packet)
    return counted and max(counted, spanned if timed else (track.stated or 0.0) - track.origin)


def _packet_seconds(track: Track, packet: Any) -> float:
    """An ADTS frame names its own rate, whereas FFmpeg times every packet by the rate that it found first."""
    if track.stream.codec_context.name == "aac" and track.format in ("aac", "mpegts") and packet.size > 6:
        head = bytes(packet)[:7]
        if head[0] == 0xFF and head[1] & 0xF6 == 0xF0 and (index := head[2] >> 2 & 15) < len(ADTS_RATES):
            return AAC_BLOCK * (1 + (head[6] & 3)) / ADTS_RATES[index]
    return (packet.duration or 0) * track.tick
