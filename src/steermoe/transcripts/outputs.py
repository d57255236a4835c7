"""A folder of transcripts: a file for each input, and a record of which are finished."""

import hashlib
import json
import os
from itertools import count
from pathlib import Path

from steermoe.errors import naming
from steermoe.files import write_atomically
from steermoe.options import Format

RECORDS, SESSIONS = ".steermoe", ".steermoe-sessions"
LONGEST_STEM = 244  # bytes, which leave room for a number and an ending in a name of 255


class OutputFolder:
    """It replaces nothing: beside `x.wav`, an `x.txt` may be its reference, or a transcript that was corrected."""

    def __init__(self, path: Path, format: Format, settings: object) -> None:
        """`settings` are all that a transcript depends on, beside its audio."""
        self.path, self.format, self.settings = path, format, repr(settings)
        self.taken: set[str] = set()
        self.records: dict[bytes, list[Path]] = {}  # by the name that they hold
        with naming(path):
            path.mkdir(parents=True, exist_ok=True)
            for record in (path / RECORDS).glob("*"):
                self.records.setdefault(record.read_bytes(), []).append(record)

    def _record(self, files: list[Path]) -> Path | None:
        """Named after the state of an input's `files`. A pipe has none."""
        if not all(file.is_file() for file in files):
            return None
        state = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return (
            self.path / RECORDS / hashlib.sha256(json.dumps([state, self.format, self.settings]).encode()).hexdigest()
        )

    def session_file(self, files: list[Path], number: int) -> Path | None:
        """Where one session of a manifest is kept meanwhile. `files` are the manifest and that session's audio."""
        record = self._record(files)
        return record and self.path / SESSIONS / f"{record.name}-{number}.json"

    def finished(self, files: list[Path]) -> Path | None:
        """The transcript that an earlier run made of these very files."""
        record = self._record(files)
        if record is None or not record.is_file():
            return None
        path = self.path / record.read_text("utf-8", "surrogateescape")
        if not path.is_file():
            return None
        self.taken.add(path.name.casefold())
        return path

    def write(self, files: list[Path], content: str, whole: bool) -> Path:
        """To `x.txt` after the first of `files`, or else `x-2.txt` and so on. Only a `whole` one counts as finished."""
        data, stem = content.encode(errors="backslashreplace"), "stdin" if files[0] == Path("-") else files[0].stem
        while len(os.fsencode(stem)) > LONGEST_STEM:
            stem = stem[:-1]
        for number in count(1):
            path = self.path / f"{stem}{f'-{number}' * (number > 1)}.{self.format}"
            with naming(path):
                if path.name.casefold() not in self.taken and (not path.exists() or path.read_bytes() == data):
                    break
        self.taken.add(path.name.casefold())
        name = path.name.encode("utf-8", "surrogateescape")
        if not path.exists():  # the name may have been that of another input's transcript, since deleted
            for stale in self.records.pop(name, []):
                stale.unlink(missing_ok=True)
        write_atomically(path, data)
        if whole and (record := self._record(files)):
            write_atomically(record, name)
        return path
