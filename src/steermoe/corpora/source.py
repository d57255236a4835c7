"""What a layout reads, and what it yields."""

import gzip
import os
import re
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from unicodedata import normalize

from steermoe.errors import SteerMoEError, naming
from steermoe.manifest import Blank, Row, decode_text, validator

AUDIO = (
    *(".aac", ".ac3", ".aif", ".aifc", ".aiff", ".amr", ".ape", ".au", ".caf", ".flac", ".m4a", ".m4b", ".mka"),
    *(".mp2", ".mp3", ".mpga", ".oga", ".ogg", ".opus", ".sph", ".w64", ".wav", ".weba", ".wma", ".wv"),
    *(".3g2", ".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"),
    *(".ogv", ".ts", ".webm", ".wmv"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry(Row):
    """A row as the corpus states it, before its audio has been looked at."""

    origin: str  # the file and line, for messages
    language: Annotated[str | None, Blank] = None  # a code or a name
    end: Annotated[float | None, Blank] = None  # instead of `duration`
    content: bytes | None = None  # embedded audio, to be saved as `audio`


# An error that a layout yields drops one row; one that it raises stops the run.
Found = Entry | SteerMoEError


def entry(origin: object, audio: Path, **fields: object) -> Found:
    try:
        with naming(origin):
            return validator(Entry).validate_python({"origin": str(origin), "audio": str(audio), **fields})
    except SteerMoEError as error:
        return error


@dataclass(frozen=True)
class Source:
    path: Path
    encoding: str
    unpacked: Path  # the folder for audio that the corpus embeds

    def text(self, path: Path) -> str:
        """A text file, gzipped or not, with Unix line ends."""
        with naming(path):
            content = path.read_bytes()
            try:
                content = gzip.decompress(content) if path.suffix == ".gz" else content
            except (EOFError, zlib.error) as error:
                raise SteerMoEError(f"{path}: is damaged or cut off") from error
        return re.sub(r"\r+\n?", "\n", decode_text(content, path, self.encoding))

    def lines(self, path: Path) -> Iterator[tuple[str, str]]:
        """Each line that is not blank, after its origin."""
        for number, line in enumerate(self.text(path).split("\n"), 1):
            if line := line.lstrip("\ufeff").strip():  # joining files leaves their byte-order marks inside
                yield f"{path}, line {number}", line

    def folder(self) -> Path:
        if not self.path.is_dir():
            raise SteerMoEError(f"{self.path}: this layout takes a folder, not a file")
        return self.path

    def file(self, *endings: str) -> Path:
        """The source as one file. A folder is refused, since its files are usually splits that must stay apart."""
        if self.path.is_dir():
            names = ", ".join(sorted(path.name for path in self.path.iterdir() if path.name.endswith(endings)))
            raise SteerMoEError(f"{self.path}: this layout takes one file, not a folder" + f": {names}" * bool(names))
        return self.path


def files_under(folder: Path, endings: Collection[str]) -> list[Path]:
    """Files at any depth, in order. Links are followed; hidden files, such as macOS's `._a.wav`, are not listed."""

    def refuse(error: OSError) -> None:
        raise SteerMoEError(f"{error.filename}: {error.strerror}")

    found, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in visited else sorted(name for name in folders if name[0] != ".")
        if real not in visited:
            found += [Path(parent, name) for name in names if name[0] != "." and name.lower().endswith(tuple(endings))]
        visited.add(real)
    return sorted(found)


def locate(name: str, *folders: Path) -> Path:
    """The file that a corpus calls `name`, even if Windows or macOS spelt it, in the first folder that has it.

    Cells lose their outer spaces, and some of Clotho's names begin with one.
    """
    spellings = (name, f" {name}", *(normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD")))
    paths = (folder / spelling for folder in folders for spelling in spellings)
    return next(filter(os.path.exists, paths), folders[0] / name)


def recipe_folders(folder: Path) -> tuple[Path, ...]:
    """Kaldi's and lhotse's paths start from where their recipe ran: at or above `folder`, or else here."""
    return (folder, *folder.resolve().parents, Path.cwd())


def split_fields(line: str, count: int) -> list[str]:
    """`count` fields, of which the last takes the rest of the line. Missing ones are empty."""
    return (line.split(maxsplit=count - 1) + [""] * count)[:count]
