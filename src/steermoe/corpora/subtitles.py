"""Timed transcripts: the cues of a SubRip or WebVTT file as the turns of their recording."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from steermoe.corpora.source import Found, Source, entry
from steermoe.errors import SteerMoEError

_TIME = r"((?:\d+:)?\d+:\d+(?:[.,]\d+)?)"
_TIMES = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s|$)")
_VOICE = re.compile(r"<v(?:\.\S+)? ([^>]*)>")
# Styles, positions, and the sounds that captions describe in brackets.
_NOT_SAID = re.compile(r"</?(?:[biucv]|font|ruby|rt|lang)\b[^>]*>|<[\d:.]+>|\{\\[^}]*\}|\[[^\]]*\]|[♪♫\u2060]", re.I)
_DASH = re.compile(r"^\s*-(?!\d)", re.M)  # of dialogue


def _seconds(time: str) -> float:
    return sum(float(part) * 60**place for place, part in enumerate(reversed(time.replace(",", ".").split(":"))))


def subtitles(source: Source, name: str, audio: Path, path: Path) -> Iterator[Found]:
    lines = source.text(path).split("\n")
    heads = [number for number, line in enumerate(lines) if "-->" in line]
    if not heads:
        yield SteerMoEError(f"{path}: has no cues")
    last: list[str] = []
    for index, (head, limit) in enumerate(zip(heads, [*heads[1:], len(lines) + 1], strict=False)):
        origin, times = f"{path}, line {head + 1}", _TIMES.match(lines[head])
        if times is None:
            yield SteerMoEError(f"{origin}: is not `start --> end`")
            continue
        # A cue ends at a blank line, or, in a file that has lost those, at the next cue's number.
        body = lines[head + 1 : limit - (limit <= len(lines) and lines[limit - 1].strip().isdigit())]
        text = re.split(r"\n\n|(?<=\S)[ \t]*\n\s*\n", "\n".join(["", *body]))[0]
        voice = _VOICE.search(text)
        shown = [
            line.strip() for line in html.unescape(_DASH.sub("", _NOT_SAID.sub("", text))).splitlines() if line.strip()
        ]
        # Rolling captions show the last line again, above the new one or for an instant alone.
        start, end = _seconds(times[1]), _seconds(times[2])
        rolled = shown[:1] == last and (len(shown) > 1 or end - start < 0.1)
        last = shown[-1:]
        if rolled and len(shown) == 1:
            continue
        said = {
            "text": " ".join(shown[rolled:]),
            "speaker": voice and f"{name}-{html.unescape(voice[1])}",
        }
        yield entry(
            origin,
            audio,
            utt_id=f"{name}-{index:04}",
            session=name,
            start=start,
            end=end,
            **said,
        )
