"""A recording's length and channels, without decoding it."""

import io
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import av

from steermoe.audio.reading import check_whole
from steermoe.errors import SteerMoEError, naming


@dataclass(frozen=True)
class Header:
    seconds: float
    channels: int


def read_header(path: str, content: bytes | BinaryIO | None = None) -> Header:
    """Of the file at `path`, or of the `content` that goes by that name."""
    # No protocol, so that a playlist opens nothing; a small probe, or FFmpeg reads seconds of every WAV file.
    options = {"protocol_whitelist": "none", "max_probe_packets": "1"}
    with naming(path):
        try:
            given = io.BytesIO(content) if isinstance(content, bytes) else content
            with Path(path).open("rb") if given is None else nullcontext(given) as file:
                check_whole(file)
                with av.open(file, "r", options=options) as media:
                    if not media.streams.audio:
                        raise ValueError("has no audio track")
                    stream = media.streams.audio[0]
                    if stream.codec_context is None:
                        raise ValueError("is in a codec that cannot be decoded")
                    # These two record no length, and FFmpeg's guess from the bit rate can be far off.
                    guessed = media.format.name == "aac" or (media.format.name == "mp3" and not stream.start_time)
                    ticks = None if guessed else stream.duration
                    ticks = ticks or sum(packet.duration or 0 for packet in media.demux(stream))
                    if not ticks:
                        raise ValueError("has no samples")
                    return Header(float(ticks * (stream.time_base or 0)), stream.cctx.layout.nb_channels)
        except av.FFmpegError as error:
            raise SteerMoEError(f"{path}: is not audio, or is damaged or cut off ({error.strerror})") from error
        except ValueError as error:
            raise SteerMoEError(f"{path}: {error}") from error
