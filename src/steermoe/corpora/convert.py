"""From a corpus to a manifest: check each row against its audio, number the rows, and write them."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

from steermoe.corpora import published
from steermoe.corpora.folder import folder
from steermoe.corpora.header import Header, read_header
from steermoe.corpora.kaldi import kaldi
from steermoe.corpora.languages import code_of
from steermoe.corpora.lhotse import lhotse
from steermoe.corpora.parquet import parquet
from steermoe.corpora.source import Entry, Found, Source
from steermoe.corpora.tables import csv_table
from steermoe.errors import SteerMoEError, naming
from steermoe.files import write_atomically
from steermoe.manifest import Row, StrPath, validator
from steermoe.progress import track

LAYOUTS: dict[str, Callable[[Source], Iterator[Found]]] = {
    "librispeech": published.librispeech,
    "aishell2": published.aishell2,
    "clotho-aqa": published.clotho_aqa,
    "commonvoice": published.commonvoice,
    "mlc-slm": published.mlc_slm,
    "kaldi": kaldi,
    "lhotse": lhotse,
    "parquet": parquet,
    "csv": csv_table,
    "folder": folder,
}
OVERSHOOT = 0.5  # seconds by which a segment may pass the end of its recording and be trimmed, as in Kaldi
LONG = 30.0  # seconds in Whisper's window


@dataclass(frozen=True)
class Prepared:
    manifest: Path
    rows: int
    seconds: float
    speakers: int
    languages: dict[str, int]  # rows in each
    dropped: tuple[str, ...]  # for each row left out, where it stands and why
    renamed: int  # rows whose id was taken
    long: int  # rows over `LONG` seconds
    labelled: bool

    def summary(self) -> str:
        languages = ", ".join(f"{code} ({count})" for code, count in self.languages.items())
        lines = [
            *(f"dropped {reason}" for reason in self.dropped),
            f"rows: {self.rows} kept, {len(self.dropped)} dropped",
            f"hours: {self.seconds / 3600:.2f} ({self.seconds:.0f} s)",
            f"speakers: {self.speakers or 'not given'}",
            f"languages: {languages or 'not given'}",
        ]
        if self.renamed:
            lines.append(f"ids that were taken, and now end in a number: {self.renamed}")
        if self.long:
            lines.append(f"rows longer than {LONG:g} s, which training cuts into turns: {self.long}")
        if not self.labelled:
            lines.append("no transcripts or answers were found: the rows hold audio alone")
        return "\n".join([*lines, f"saved in {self.manifest}"])


def prepare(
    layout: str, source: StrPath, output: StrPath, *, language: str | None = None, encoding: str = "utf-8-sig"
) -> Prepared:
    """Write the corpus at `source` as the manifest `output`. A `language` replaces any that the corpus gives."""
    if layout not in LAYOUTS:
        raise SteerMoEError(f"unknown layout {layout!r}: choose from {', '.join(LAYOUTS)}")
    language = code_of(language) if language else None
    manifest = Path(output)
    corpus = Source(Path(source), encoding, manifest.parent / f"{manifest.stem}-audio")
    with naming(source):
        corpus.path.stat()
    with naming(manifest):
        existing = manifest.read_bytes() if os.path.lexists(manifest) else None

    # Embedded audio is too large to hold, so its header is read on the way past.
    found = [_unloaded(item) for item in LAYOUTS[layout](corpus)]
    rows, dropped = _sift(found, language)
    if not rows:
        reason = f"; of {len(dropped)} dropped, the first is {dropped[0]}" if dropped else ""
        raise SteerMoEError(f"{source}: has no usable rows in the {layout} layout{reason}")
    placed = _relative(rows, manifest.parent)
    named = _number_turns(_name_uniquely(placed))
    content = "".join(row.line() for row in named).encode()

    if existing not in (None, content):
        raise SteerMoEError(f"{manifest}: exists and holds something else; remove it or choose another --output")
    if any(header for _, header in found):
        _unpack(LAYOUTS[layout](corpus), {row.audio for row in rows})
    if existing is None:
        write_atomically(manifest, content)
    return Prepared(
        manifest=manifest,
        rows=len(named),
        seconds=sum(row.duration or 0 for row in named),
        speakers=len({row.speaker for row in named if row.speaker}),
        languages=dict(Counter(row.language for row in named if row.language).most_common()),
        dropped=tuple(dropped),
        renamed=len(placed) - len({row.id for row in placed}),
        long=sum((row.duration or 0) > LONG for row in named),
        labelled=any(map(_is_labelled, named)),
    )


def _unloaded(item: Found) -> tuple[Found, Header | None]:
    """`item` without any embedded audio, and that audio's header."""
    if isinstance(item, SteerMoEError) or item.content is None:
        return item, None
    try:
        return replace(item, content=None), read_header("its audio", item.content)
    except SteerMoEError as error:
        return SteerMoEError(f"{item.origin}: {error}"), None


def _sift(found: list[tuple[Found, Header | None]], language: str | None) -> tuple[list[Row], list[str]]:
    """The rows to keep, and why each of the others is dropped."""
    labelled = any(isinstance(item, Entry) and _is_labelled(item) for item, _ in found)
    header_of = cache(read_header)
    kept: dict[Row, str] = {}
    dropped = []
    for item, header in track(found, "Reading headers", len(found)):
        if isinstance(item, SteerMoEError):
            dropped.append(str(item))
            continue
        try:
            row = _checked(item, header or header_of(item.audio), language)
            if labelled and not _is_labelled(row):
                raise SteerMoEError("has no transcript, and no question with an answer")
            if row in kept:
                raise SteerMoEError(f"repeats {kept[row]}")
            kept[row] = item.origin
        except SteerMoEError as error:
            dropped.append(f"{item.origin}: {str(error).removeprefix(f'{item.origin}: ')}")
    return list(kept), dropped


def _is_labelled(row: Row) -> bool:
    return bool((row.text or "").strip() or (row.question and row.answer))


def _checked(item: Entry, header: Header, language: str | None) -> Row:
    start = item.start or 0.0
    end = item.end if item.end is not None else header.seconds if item.duration is None else start + item.duration
    if start >= header.seconds or end > header.seconds + OVERSHOOT:
        raise SteerMoEError(f"{start:g} to {end:g} s is not within the {header.seconds:g} s of {item.audio}")
    if (duration := round(min(end, header.seconds) - start, 3)) <= 0:
        raise SteerMoEError(f"ends at {end:g} s, which is not after its start at {start:g} s")
    if item.channel is not None and item.channel >= header.channels:
        raise SteerMoEError(f"{item.audio} has no channel {item.channel}; they count from 0")
    fields = asdict(item) | {
        "start": None if item.start is None else round(start, 3),
        "duration": duration,
        "text": " ".join((item.text or "").split()) or None,
        "language": language or (item.language and code_of(item.language)),
        "end": None,
    }
    return validator(Row).validate_python(fields)


def _relative(rows: list[Row], home: Path) -> list[Row]:
    """With `audio` relative to `home`. Folders are resolved, since `..` leaves a linked one by its real parent."""

    @cache
    def route(folder: Path) -> Path:
        real, start = folder.resolve(), home.resolve()
        return Path(os.path.relpath(real, start)) if real.drive == start.drive else real

    paths = (Path(row.audio) for row in rows)
    return [
        replace(row, audio=(route(path.parent) / path.name).as_posix()) for row, path in zip(rows, paths, strict=True)
    ]


def _name_uniquely(rows: list[Row]) -> list[Row]:
    """The first row with an id keeps it; later ones get `-2`, `-3` and so on, skipping ids that the corpus uses."""
    taken = {row.id for row in rows}
    uses: Counter[str] = Counter()
    named = []
    for row in rows:
        name = row.id
        uses[name] += 1
        if uses[name] > 1:
            while (name := f"{row.id}-{uses[row.id]}") in taken:
                uses[row.id] += 1
        named.append(replace(row, utt_id=name))
    return named


def _number_turns(rows: list[Row]) -> list[Row]:
    """Give the segments of a session their order in time, unless the corpus has numbered them."""
    turns: Counter[str] = Counter()
    numbered = list(rows)
    for index, row in sorted(enumerate(rows), key=lambda pair: pair[1].start or 0):
        if row.session and row.start is not None and row.turn is None:
            numbered[index] = replace(row, turn=turns[row.session])
            turns[row.session] += 1
    return numbered


def _unpack(found: Iterable[Found], wanted: set[str]) -> None:
    """Save embedded audio. A file that is already there has the same content, whose hash is in its name."""
    clips = (item for item in found if isinstance(item, Entry) and item.audio in wanted)
    for item in track(clips, "Saving audio", len(wanted)):
        if item.content is not None and not Path(item.audio).exists():
            write_atomically(Path(item.audio), item.content)
