"""Output formats. Each gives a whole file's text for one transcript."""

import json
from collections.abc import Callable
from dataclasses import asdict
from itertools import groupby

from steermoe.options import Format
from steermoe.transcripts.results import Transcript, join_texts
from steermoe.transcripts.subtitles import srt, vtt

TIMED: tuple[Format, ...] = ("srt", "vtt")  # these need the words' times


def _txt(transcript: Transcript) -> str:
    """One line; or, where there are several speakers, one for each change of them."""
    named = len({segment.speaker for segment in transcript.segments}) > 1
    lines = [
        f"{speaker}: " * bool(named and speaker) + join_texts((segment.text, segment.language) for segment in segments)
        for speaker, segments in groupby(transcript.segments, lambda segment: segment.speaker)
    ]
    return "\n".join(" ".join(line.splitlines()) for line in lines) + "\n"


def _line(transcript: Transcript, **more: object) -> str:
    fields = {"utt_id": transcript.id, "text": transcript.text, "language": transcript.language}
    lost = {"lost": [asdict(loss) for loss in transcript.lost]} if transcript.lost else {}
    return json.dumps(fields | more | lost, ensure_ascii=False) + "\n"


def _json(transcript: Transcript) -> str:
    return _line(transcript, segments=[asdict(segment) for segment in transcript.segments])


def _jsonl(transcript: Transcript) -> str:
    return _line(transcript, runaway=transcript.runaway)


FORMATS: dict[Format, Callable[[Transcript], str]] = {
    "txt": _txt,
    "json": _json,
    "jsonl": _jsonl,
    "srt": srt,
    "vtt": vtt,
}
