"""The finished sessions of a manifest whose output is not yet written, so that a stopped run goes on after them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from steermoe.files import write_atomically
from steermoe.transcripts.results import Transcript

_TRANSCRIPTS = TypeAdapter(list[Transcript])


def saved_session(path: Path | None) -> list[Transcript] | None:
    with suppress(OSError, ValueError):
        return _TRANSCRIPTS.validate_json(path.read_bytes()) if path else None
    return None


def save_session(path: Path | None, results: Sequence[object]) -> None:
    """One with an error or a loss is done again, and reported again."""
    whole = [result for result in results if isinstance(result, Transcript) and not result.lost]
    if path and len(whole) == len(results):
        write_atomically(path, _TRANSCRIPTS.dump_json(whole))
