"""SubRip and WebVTT, in cues that can be read as they pass."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape
from itertools import accumulate

from rich.cells import cell_len

from steermoe.transcripts.results import Transcript, Word

LINE = 42  # columns; a Chinese character takes two
LONGEST, SHORTEST = 7.0, 1.0  # seconds that a cue is shown
JOINER = "\u2060"  # invisible


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: list[str]
    speaker: str | None


def _text(words: Sequence[Word]) -> str:
    return " ".join("".join(word.text for word in words).split())


def _break(words: Sequence[Word], parts: int, fits: float = math.inf) -> int:
    """Where to end the first of `parts` about equal ones: rather after punctuation or before a pause."""
    widths = list(accumulate(cell_len(word.text) for word in words))

    def cost(count: int) -> float:
        last, width = words[count - 1], widths[count - 1]
        natural = 0.6 * (last.text[-1] in ".?!。？！") + 0.35 * (last.text[-1] in ",;:，、；")
        uneven = abs(width * parts / widths[-1] - 1) + 10 * (max(width, widths[-1] - width - 1) > fits)
        return uneven - natural - min(0.4, words[count].start - last.end)

    return min(range(1, len(words)), key=cost)


def _lines(words: Sequence[Word]) -> list[str]:
    if len(words) == 1 or cell_len(_text(words)) <= LINE:
        return [_text(words)]
    count = _break(words, 2, LINE)
    return [_text(words[:count]), _text(words[count:])]


def _cues(words: Sequence[Word], speaker: str | None) -> Iterator[Cue]:
    lines, seconds = _lines(words), words[-1].end - words[0].start
    if len(words) == 1 or (max(map(cell_len, lines)) <= LINE and seconds <= LONGEST):
        yield Cue(words[0].start, min(words[-1].end, words[0].start + LONGEST), lines, speaker)
    else:
        count = _break(words, max(2, math.ceil(cell_len(_text(words)) / (1.8 * LINE))))
        yield from _cues(words[:count], speaker)
        yield from _cues(words[count:], speaker)


def cues(transcript: Transcript) -> list[Cue]:
    """In order of time. A brief one stays on for longer, but not into the next. A lone speaker is not named."""
    named = len({segment.speaker for segment in transcript.segments}) > 1
    found = [
        cue
        for segment in transcript.segments
        if segment.text.strip()
        for cue in _cues(
            segment.words or [Word(segment.start, segment.end, segment.text)], segment.speaker if named else None
        )
    ]
    found.sort(key=lambda cue: cue.start)
    limits = [*(cue.start for cue in found[1:]), math.inf]
    return [
        replace(cue, end=max(cue.end, cue.start + 0.01, min(limit, max(cue.start + SHORTEST, cue.end + 0.2))))
        for cue, limit in zip(found, limits, strict=False)
    ]


def _times(cue: Cue, point: str) -> str:
    stamps = (round(1000 * time) for time in (cue.start, cue.end))
    return " --> ".join(
        f"{t // 3_600_000:02}:{t // 60_000 % 60:02}:{t // 1000 % 60:02}{point}{t % 1000:03}" for t in stamps
    )


def srt(transcript: Transcript) -> str:
    """SubRip has no escapes, so an invisible character breaks up whatever a player would take for markup."""
    blocks = []
    for number, cue in enumerate(cues(transcript), 1):
        text = (f"{' '.join(cue.speaker.split())}: " if cue.speaker else "") + "\n".join(cue.lines)
        blocks.append(
            f"{number}\n{_times(cue, ',')}\n" + re.sub(r"[<{\\]|--(?=>)|&(?=#?\w+;)", rf"\g<0>{JOINER}", text) + "\n\n"
        )
    return "".join(blocks)


def vtt(transcript: Transcript) -> str:
    blocks = ["WEBVTT\n\n"]
    for cue in cues(transcript):
        voice = f"<v {escape(' '.join(cue.speaker.split()), quote=False)}>" if cue.speaker else ""
        blocks.append(f"{_times(cue, '.')}\n{voice}" + escape("\n".join(cue.lines), quote=False) + "\n\n")
    return "".join(blocks)
