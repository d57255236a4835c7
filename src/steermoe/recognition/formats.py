"""Output formats, and where each transcript's file goes."""

import json
from collections.abc import Callable
from dataclasses import asdict
from itertools import count
from pathlib import Path

from steermoe.errors import naming
from steermoe.files import write_atomically
from steermoe.options import Format
from steermoe.recognition.results import Transcript


def _txt(transcript: Transcript) -> str:
    return " ".join(transcript.text.splitlines())


def _json(transcript: Transcript) -> str:
    segments = [asdict(segment) for segment in transcript.segments]
    fields = {"text": transcript.text, "language": transcript.language, "segments": segments}
    return json.dumps({"utt_id": transcript.id, **fields}, ensure_ascii=False)


def _jsonl(transcript: Transcript) -> str:
    fields = {"text": transcript.text, "language": transcript.language, "runaway": transcript.runaway}
    return json.dumps({"utt_id": transcript.id, **fields}, ensure_ascii=False)


FORMATS: dict[Format, Callable[[Transcript], str]] = {"txt": _txt, "json": _json, "jsonl": _jsonl}


class OutputFolder:
    """Gives each input its own file, and replaces nothing: beside `x.wav`, an `x.txt` may be its reference."""

    def __init__(self, path: Path, format: Format) -> None:
        self.path, self.format = path, format
        self.taken: set[str] = set()
        with naming(path):
            path.mkdir(parents=True, exist_ok=True)

    def write(self, source: Path, content: str) -> Path:
        """To `x.txt`, or else `x-2.txt` and so on. A rerun finds its own file again, if nothing has changed."""
        data = content.encode(errors="backslashreplace")
        for number in count(1):
            path = self.path / f"{source.stem}{f'-{number}' * (number > 1)}.{self.format}"
            with naming(path):
                if path.name.casefold() not in self.taken and (not path.exists() or path.read_bytes() == data):
                    break
        self.taken.add(path.name.casefold())
        write_atomically(path, data)
        return path
