"""Reading a transcript that `transcribe` wrote."""

from pydantic import BaseModel

from steermoe.errors import naming
from steermoe.manifest import StrPath, read_lines
from steermoe.transcripts.results import Segment, Transcript


class _Saved(BaseModel, allow_inf_nan=False):
    segments: tuple[Segment, ...]


def read_transcript(path: StrPath, encoding: str) -> Transcript:
    """Of one recording, in the format `json`."""
    with naming(f"{path}: not one recording's transcript in the format json"):
        text = "".join(read_lines(path, encoding)).removeprefix("\ufeff")
        return Transcript(str(path), _Saved.model_validate_json(text).segments)
