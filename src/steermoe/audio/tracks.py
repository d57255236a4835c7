"""One audio track of a file: its frames, with their times on a player's clock and the damage between them."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import av
from av.stream import Disposition

from steermoe.audio.framing import Part, first_cluster, flac_is_excerpt, ogg_is_intact, ts_is_intact
from steermoe.transcripts.results import Loss

LENGTH_TOLERANCE = 0.25  # seconds by which a header's or a manifest's length may be off
JITTER = 0.1  # seconds by which timestamps may run ahead of the samples without a gap, as in FFmpeg's resampler
ROUNDING = 0.005  # the same, beside damage
SETTLING = 1.5  # seconds of sound within which the timestamps show what damage has taken
RESTART = 1.0  # seconds: timestamps that go back further have begun anew
LONGEST_GAP = 3600.0  # seconds: a longer one is a clock that was set, not a pause
BLOCK_OVERHEAD = 128  # bytes that Matroska may put between two packets
RETRIES = 100  # failures of the demuxer at one place in the file

UNTIMED = ("aac", "ac3", "amr", "eac3", "loas", "mp3")  # bare frames, whose timestamps FFmpeg makes up
TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")

log = logging.getLogger(__name__)


@dataclass
class Findings:
    """What reading has shown, beside the samples."""

    lost: list[Loss] = field(default_factory=list)
    track: int = 0  # the one that was read
    tracks: int = 1

    def lose(self, start: float, end: float | None) -> None:
        if self.lost and (reach := self.lost[-1].end) is not None and start <= reach + JITTER:
            start, end = self.lost.pop().start, end and max(end, reach)
        self.lost.append(Loss(round(start, 3), end and round(end, 3)))


@contextmanager
def open_track(part: Part, number: int | None, **options: str) -> Iterator["Track"]:
    """Without a `number`, the track that a player would choose."""
    part.seek(0)
    if part.at(0, 4) == b"RF64" and not any(part.at(28, 8)):  # written to a pipe, so that its sizes are zero
        options["ignore_length"] = "1"
    try:
        # With no protocol allowed, a playlist cannot make FFmpeg open anything but these bytes.
        with av.open(part, "r", options={"protocol_whitelist": "none", **options}) as media:
            yield Track(part, media, number)
    except av.FFmpegError as error:
        raise ValueError(f"is not audio, or is damaged or cut off ({error.strerror})") from error


class Track:
    def __init__(self, part: Part, media: Any, number: int | None) -> None:
        streams = media.streams.audio
        if not streams:
            raise ValueError("has no audio track")
        if number is None:
            ranks = [(s.codec_context is None, Disposition.default not in s.disposition) for s in streams]
            number = ranks.index(min(ranks))
        if number >= len(streams):
            raise ValueError(f"has no audio track {number}; they count from 0 to {len(streams) - 1}")
        self.part, self.media, self.stream, self.number = part, media, streams[number], number
        if self.stream.codec_context is None:
            raise ValueError("is in a codec that cannot be decoded")
        self.format, self.tick = media.format.name.split(",")[0], float(self.stream.time_base or 1)
        self.begins = (self.stream.start_time or 0) * self.tick
        if self.format == "flac" and not flac_is_excerpt(part):
            self.begins = 0.0  # FFmpeg would start at the first frame that it can read
        opens = self.begins if media.start_time is None else media.start_time / av.time_base
        self.origin = opens if self.begins - opens > LENGTH_TOLERANCE else self.begins  # the timestamp of 0 s
        # Since the last frame: the bytes that held sound and gave none, and whether FFmpeg may have passed over some.
        self._spoilt, self._skipped = 0, False
        self._read = 0  # bytes that were decoded

    @property
    def stated(self) -> float | None:
        """The timestamp of its end, on record. None where FFmpeg has only a guess, or a video's length."""
        if self.format == "matroska" and self.media.duration and self.media.duration_estimation_method != "bitrate":
            whole = self.media.duration / av.time_base
            if len(self.media.streams) == 1:
                return whole
            own = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", self.stream.metadata.get("DURATION", ""))
            return min(whole, 3600 * int(own[1]) + 60 * int(own[2]) + float(own[3])) if own else None
        # Only an MP3 with a Xing header, which also gives the start, has its frames counted.
        counted = self.format == "mp3" and self.begins and self.media.duration_estimation_method != "bitrate"
        if self.stream.duration and (counted or self.format in ("flac", "mov", "aiff")):
            return self.begins + self.stream.duration * self.tick
        return None

    def seek(self, seconds: float) -> None:
        self.media.seek(int((self.origin + seconds) / self.tick), stream=self.stream)

    def frames(self, findings: Findings, end: float | None) -> Iterator[tuple[float, av.AudioFrame]]:
        """Each frame after its time, which is exactly the end of the one before unless there is a gap.

        `end` is that of the sound before this track; None after a seek, when only the timestamps tell the time.
        """
        first, doubted, heard, stated = True, -1.0, 0.0, self.stated
        shift = (end or 0.0) - self.origin  # from timestamps to times
        unmeasured = None  # the time of skipped damage whose length the timestamps have yet to show
        for frame in self._decoded(sought=end is None):
            seconds, stamp = frame.samples / frame.rate, frame.time
            if end is None:
                end, self._spoilt = (stamp or 0.0) + shift, 0  # a codec may stumble until it has settled
            elif first and self._skipped and self.origin < LONGEST_GAP:  # FFmpeg took what is left for the start
                shift += self.origin
            if self._spoilt or self._skipped:
                doubted = heard + SETTLING
            damaged = heard <= doubted or self.format == "flac"  # FLAC numbers its samples, so it has no pauses
            if self.format in UNTIMED:  # the bytes that were read hold the codec's delay too
                gap = self._spoilt * (self.begins + heard + seconds) / self._read
            else:
                gap = 0.0 if stamp is None else stamp + shift - end
                if first and not damaged and (len(self.media.streams) == 1 or gap <= LENGTH_TOLERANCE):
                    shift, gap = shift - gap, 0.0  # the codec's delay
                elif gap < -RESTART:
                    shift, gap = shift - gap, 0.0
                elif gap > LONGEST_GAP or (gap > JITTER and stated and (stamp or 0) > stated + RESTART):
                    log.warning("timestamps jump by %.0f s at %.1f s; the sound is read on without a pause", gap, end)
                    shift, gap = shift - gap, 0.0
            gap = gap if gap > (ROUNDING if damaged else JITTER) else 0.0
            if self._spoilt or (damaged and gap):
                findings.lose(end, end + (gap or seconds))
            unmeasured = None if gap else end if self._spoilt and self._skipped else unmeasured
            first, self._spoilt, self._skipped = False, 0, False
            yield end + gap, frame
            end, heard = end + gap + seconds, heard + seconds
        if end is not None:
            missing = None if stated is None else stated + shift - end
            broken = self._spoilt or self.part.cut
            if missing is not None and missing > (ROUNDING if broken else LENGTH_TOLERANCE):
                findings.lose(end, end + missing)
            elif missing is None and unmeasured is not None and heard <= doubted:  # as on the last page of Ogg Opus
                findings.lose(unmeasured, None)
            elif missing is None and broken:
                findings.lose(end, None)

    def _decoded(self, sought: bool) -> Iterator[av.AudioFrame]:
        codec, zeros = self.stream.codec_context, 0
        if codec.name == "flac":  # other codecs' checksums are often written wrongly
            codec.options = {"err_detect": "crccheck+explode"}
        for packet in self._packets(sought):
            try:
                frames = packet.decode()
            except av.FFmpegError:
                content = bytes(packet)
                if not any(content):  # padding, unless more sound follows
                    zeros += len(content) or 1  # a packet is empty where its size in an index was wiped
                elif not content.lstrip(b"\0").startswith(TAGS):  # these are left where files were joined
                    self._spoilt += len(content)
                continue
            # The decoder of MP3 passes over zeros before a frame.
            size = len(bytes(packet).lstrip(b"\0")) if self.format == "mp3" else packet.size
            zeros += packet.size - size if self._read else 0
            self._read += size
            if frames and packet.size:
                self._spoilt, zeros = self._spoilt + zeros, 0
            yield from (frame for frame in frames if frame.samples and frame.rate)

    def _packets(self, sought: bool) -> Iterator[Any]:
        """FFmpeg skips what it cannot parse and tells only its log, so the bytes between packets are checked here."""
        matroska, ogg = self.format == "matroska", self.format == "ogg"
        last = None if sought else first_cluster(self.part) if matroska else 0 if ogg else None
        size = 0  # of the packets at `last`
        for packet in self._demuxed(self.media.streams if matroska else [self.stream]):
            if packet.pos is not None and packet.pos != last:
                if last is None:
                    pass
                elif matroska:
                    self._skipped |= packet.pos - last - size > BLOCK_OVERHEAD
                elif self.format == "mpegts":
                    self._skipped |= not ts_is_intact(self.part, last, packet.pos, self.stream.id)
                elif ogg and not ogg_is_intact(self.part, last, packet.pos):
                    self._spoilt, self._skipped = self._spoilt + packet.pos - last, True
                last, size = packet.pos, 0
            size += packet.size
            if packet.stream is self.stream:
                yield packet
        if ogg and last is not None and not ogg_is_intact(self.part, last, self.part.size):
            self._spoilt += self.part.size - last

    def _demuxed(self, streams: Any) -> Iterator[Any]:
        failures, place = 0, None
        while failures < RETRIES:
            try:
                yield from self.media.demux(*streams)
                return
            except av.error.BlockingIOError:  # it is still looking for the next packet
                self._skipped = True
            except av.FFmpegError:
                self._spoilt += self.format != "ogg"  # whose pages are checked, and may be followed by padding
            except IndexError:  # PyAV's answer to a track that first appears in mid-file
                self._skipped = True
            failures, place = failures + 1 if self.part.position == place else 0, self.part.position
