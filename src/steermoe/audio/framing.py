"""What a file's own framing shows and FFmpeg passes over: where files were joined, cut off or overwritten."""

import io
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import BinaryIO

CHUNK = 2**20  # bytes read at a time
HEAD = 64  # bytes that hold any opening
MISCOUNT = 64  # bytes by which some writers miscount a WAV header
PLACEHOLDER = 0x7FFF0000  # a size from here up was left by a writer that could not seek
TS_PACKET = 188

# For each container that FFmpeg does not read across a join: four bytes to search for, and the opening that has them.
OPENINGS = {
    b"RIFF": rb"RIFF....(WAVE|AVI )",
    b"RF64": rb"RF64....WAVEds64",
    b"FORM": rb"FORM....AIF[FC]",
    b"fLaC": rb"fLaC[\0\x80]\0\0\x22",
    b"OggS": rb"OggS\0\x02\0{8}",
    b"FLV\1": rb"FLV\x01.\0\0\0\x09",
    b"ftyp": rb"\0\0..ftyp",
    b"\x1aE\xdf\xa3": rb"\x1aE\xdf\xa3.{,48}(webm|matroska)",
}
# The Matroska elements that may precede the first cluster.
_PREAMBLE = {0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367, 0xEC, 0xBF}
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Part(io.RawIOBase):
    """One of the files that were joined end to end; mostly the only one. It has a position of its own."""

    def __init__(self, file: BinaryIO, start: int, size: int, cut: bool = False) -> None:
        self.file, self.start, self.size, self.position = file, start, size, 0
        self.cut = cut  # it is shorter than its framing says
        self.name = getattr(file, "name", "")  # the ending helps FFmpeg with formats that have no header

    def at(self, offset: int, size: int) -> bytes:
        if not 0 <= offset < self.size:
            return b""
        self.file.seek(self.start + offset)
        return self.file.read(max(0, min(size, self.size - offset)))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        content = self.at(self.position, self.size if size < 0 else size)
        self.position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self.position, self.size)[whence]) < 0:
            return -1  # FFmpeg's sign of failure
        self.position = position
        return position


@dataclass(frozen=True)
class _Version:
    """Equal while a file on disk is unchanged."""

    state: tuple[object, ...]
    whole: Part = field(compare=False)


def split(file: BinaryIO) -> list[Part]:
    whole = Part(file, 0, file.seek(0, os.SEEK_END))
    if not whole.size:
        raise ValueError("is empty")
    if whole.size > CHUNK and isinstance(getattr(file, "raw", None), io.FileIO):
        stat = os.fstat(file.fileno())
        found = _remembered(_Version((whole.name, stat.st_ino, stat.st_size, stat.st_ctime_ns), whole))
    else:
        found = tuple(_boundaries(whole))
    return [Part(file, *place) for place in found]


@lru_cache(2**14)
def _remembered(version: _Version) -> tuple[tuple[int, int, bool], ...]:
    """A long recording is opened for each of its segments, and searched only once."""
    return tuple(_boundaries(version.whole))


def _boundaries(whole: Part) -> Iterator[tuple[int, int, bool]]:
    """Each part's start and size, and whether it is cut off."""
    head, start = whole.at(0, HEAD), 0
    mark = next((mark for mark, opening in OPENINGS.items() if re.match(opening, head, re.DOTALL)), None)
    while start < whole.size:
        rest = Part(whole.file, start, whole.size - start)
        least = _least_size(rest)
        size = _next_opening(rest, mark, max(least, 8)) if mark else rest.size
        yield start, size, least > size or _ends_within_a_packet(rest)
        start += size


def _least_size(part: Part) -> int:
    """The bytes that its header promises; 0 where it gives no size."""
    head = part.at(0, HEAD)
    if head[:4] in (b"RIFF", b"FORM"):
        size = int.from_bytes(head[4:8], "little" if head[:4] == b"RIFF" else "big")
        return size - MISCOUNT if size < PLACEHOLDER else 0
    if head[:4] == b"RF64":
        size = int.from_bytes(head[20:28], "little", signed=True)
        return size - MISCOUNT if size < 2**62 else 0
    if head[:4] == b"\x1aE\xdf\xa3":
        _, body, size = _element(part, sum(_element(part, 0)[1:]))
        return body + size if size else 0
    offset = 0
    while part.at(offset, 6) == b"OggS\0\2":  # each track has an opening page
        offset += len(_ogg_page(part, offset))
    while head[4:8] == b"ftyp" and (box := part.at(offset, 16))[4:8].isalnum() and (box[4:8] != b"ftyp" or not offset):
        size = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
        if size < 8:  # it runs to the end
            return part.size
        offset += size
    return offset


def _next_opening(part: Part, mark: bytes, start: int) -> int:
    for offset in range(start, part.size, CHUNK):
        chunk, index = part.at(offset, CHUNK + HEAD), -1
        while (index := chunk.find(mark, index + 1)) >= 0:
            opening = offset + index - 4 * (mark == b"ftyp")
            if re.match(OPENINGS[mark], part.at(opening, HEAD), re.DOTALL):
                return opening
    return part.size


def _ends_within_a_packet(part: Part) -> bool:
    """Of MPEG-TS, whose packets are all of one size and begin with a G."""
    over = part.size % TS_PACKET
    return bool(over) and part.at(0, 4 * TS_PACKET)[::TS_PACKET] == b"GGGG" and part.at(part.size - over, 1) == b"G"


def _element(part: Part, offset: int) -> tuple[int, int, int]:
    """The id of a Matroska element, where its body starts, and that body's size; 0 if it is not known."""
    head = part.at(offset, 20).ljust(20, b"\0")
    width = 9 - head[0].bit_length()
    length = 9 - head[width].bit_length()
    unknown = 2 ** (7 * length) - 1
    size = int.from_bytes(head[width : width + length]) & unknown
    return int.from_bytes(head[:width]), offset + width + length, 0 if size == unknown else size


def first_cluster(part: Part) -> int:
    """Where the packets of a Matroska file should begin."""
    offset = _element(part, sum(_element(part, 0)[1:]))[1]
    while (element := _element(part, offset))[0] in _PREAMBLE:
        offset = sum(element[1:])
    return offset


def flac_is_excerpt(part: Part) -> bool:
    """Whether it may have been copied out of a longer stream: then the frame after its metadata is not number 0."""
    if part.at(0, 4) != b"fLaC":
        return True
    offset, last = 4, False
    while not last and (head := part.at(offset, 4)):
        offset, last = offset + 4 + int.from_bytes(head[1:]), head[0] >= 0x80
    return bool(re.match(rb"\xff[\xf8\xf9]..[^\0]", part.at(offset, 5), re.DOTALL))


def _ogg_page(part: Part, offset: int) -> bytes:
    head = part.at(offset, 27 + 255).ljust(27, b"\0")
    return part.at(offset, 27 + head[26] + sum(head[27 : 27 + head[26]]))


def ogg_is_intact(part: Part, start: int, stop: int) -> bool:
    """Whether the pages between two offsets pass their checksums. What follows a stream's last page is not judged."""
    ended = False
    while start < stop:
        page = _ogg_page(part, start)
        # Ogg's CRC is zlib's with the bits in the other order, and without its inversions.
        crc = zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(_MIRRORED), 2**32 - 1) ^ (2**32 - 1)
        if page[:4] != b"OggS" or crc.to_bytes(4).translate(_MIRRORED) != page[22:26]:
            return stop == part.size and (ended or not any(part.at(start, CHUNK)))
        start, ended = start + len(page), bool(page[5] & 4)
    return True


def ts_is_intact(part: Part, start: int, stop: int, pid: int) -> bool:
    """Whether the MPEG-TS packets from one offset to another are in step, and those of `pid` are numbered in order."""
    content = part.at(start, min(stop - start + 8, 16 * CHUNK))
    for size, lead in ((TS_PACKET, 0), (TS_PACKET + 4, 4), (TS_PACKET + 16, 0)):  # plain, Blu-ray, with parity
        marks, highs, lows, flags = (content[lead + index :: size] for index in range(4))
        if not marks.strip(b"G"):
            packets = zip(highs, lows, flags, strict=False)
            counts = [flag & 15 for high, low, flag in packets if (high & 31) << 8 | low == pid and flag & 16]
            return all((later - count) % 16 <= 1 for count, later in pairwise(counts))
    return False
