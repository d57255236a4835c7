"""Turns whose times are known: reading them from a user's file, and cutting them out of a stream."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from math import isfinite
from pathlib import Path
from unicodedata import normalize

import numpy as np

from steermoe.audio.reading import SAMPLE_RATE, Sound, Span, Waveform, mix_down, pick_channel
from steermoe.audio.tracks import LENGTH_TOLERANCE
from steermoe.errors import SteerMoEError
from steermoe.manifest import StrPath, is_manifest, read_lines, read_manifest

_RTTM_TIMES = re.compile(r"\S+ [\d.]+ [\d.]+ [^\d.]")
_name = partial(normalize, "NFC")


def read_spans(path: StrPath, encoding: str) -> dict[str, list[Span]]:
    """The turns in an RTTM file or a manifest, by the name or the full path of their recording."""
    spans: dict[str, list[Span]] = {}
    if is_manifest(path):
        named = [(os.path.realpath(row.audio), row.span) for row in read_manifest(path, encoding)]
    else:
        lines = enumerate((line.lstrip("\ufeff").split() for line in read_lines(path, encoding)), 1)
        named = [_rttm(fields, f"{path}, line {number}") for number, fields in lines if fields[:1] == ["SPEAKER"]]
    for name, span in named:
        if span.duration != 0:
            spans.setdefault(_name(name), []).append(span)
    if not spans:
        raise SteerMoEError(f"{path}: has no turns; give an RTTM file with SPEAKER lines, or a manifest (.jsonl)")
    return spans


def _rttm(fields: list[str], origin: str) -> tuple[str, Span]:
    """Diarisers write a channel of 1 whatever the recording has, so it is not read."""
    try:
        # A file's name may have spaces, so it ends where a channel, two times and a field that is no number follow.
        at = next((at for at in range(2, len(fields)) if _RTTM_TIMES.match(" ".join(fields[at : at + 4]))), 2)
        name, (_, start, duration, _, _, speaker, *_) = " ".join(fields[1:at]), fields[at:]
        if not all(isfinite(float(time)) and float(time) >= 0 for time in (start, duration)):
            raise ValueError
        return name, Span(float(start), float(duration), speaker=None if speaker == "<NA>" else speaker)
    except ValueError:
        raise SteerMoEError(f"{origin}: is not `SPEAKER file 1 start duration <NA> <NA> speaker`") from None


def spans_of(spans: dict[str, list[Span]], recording: str, alone: bool) -> list[Span]:
    """A recording's own turns. A file about one recording fits the only one that is given, whatever its name."""
    path = Path(_name(os.path.realpath(recording)))
    if str(path) in spans:
        return spans[str(path)]
    given = Path(_name(recording))
    alike = [name for name in spans if name in (given.stem, given.name) or Path(name).stem == given.stem]
    if len(alike) == 1 and (alone or not Path(alike[0]).is_file()):  # else they are another file's
        return spans[alike[0]]
    if alone and len(spans) == 1:
        return next(iter(spans.values()))
    raise SteerMoEError(f"{recording}: has no turns among those given, which are of {', '.join(list(spans)[:5])}")


def cut(sound: Sound, spans: Iterable[Span]) -> Iterator[tuple[Span, Waveform]]:
    """Each span's samples, in order of their starts, from one reading of `sound`. Spans may overlap."""
    blocks = sound.channels()
    held = [next(blocks)]
    offset = 0  # samples before the first that is held
    for span in sorted(spans, key=lambda span: span.start):
        start = round((span.start - sound.span.start) * SAMPLE_RATE)
        stop = np.inf if span.duration is None else start + round(span.duration * SAMPLE_RATE)
        while (reach := offset + sum(b.shape[1] for b in held)) < stop and (block := next(blocks, None)) is not None:
            held.append(block)
            while len(held) > 1 and offset + held[0].shape[1] <= start:
                offset += held.pop(0).shape[1]
        if start >= reach and (sound.lost or start < reach + LENGTH_TOLERANCE * SAMPLE_RATE):
            continue
        if not offset <= start < reach:  # but diarisers round up, so a last turn may run past the end
            raise SteerMoEError(f"{sound.name}: does not hold the turn at {span.start:g} s")
        channels = np.concatenate(held, 1)[:, start - offset : max(start + 1, int(min(stop, reach))) - offset]
        try:
            yield span, mix_down(pick_channel(channels, span.channel)).copy()
        except ValueError as error:
            raise SteerMoEError(f"{sound.name}: {error}") from error
