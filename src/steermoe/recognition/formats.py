"""Output formats, and where each transcript's file goes."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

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


def output_paths(inputs: Sequence[Path], folder: Path, format: Format) -> list[Path]:
    """One file for each input: `x.txt`, then `x-2.txt` and so on. None is an input or another's output."""
    taken = {str(path.resolve()).casefold() for path in inputs}
    paths = []
    for source in inputs:
        path, count = folder / f"{source.stem}.{format}", 1
        while str(path.resolve()).casefold() in taken:
            count += 1
            path = folder / f"{source.stem}-{count}.{format}"
        taken.add(str(path.resolve()).casefold())
        paths.append(path)
    return paths
