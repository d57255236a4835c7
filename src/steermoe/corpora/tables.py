"""Tables with a row of column names, as scripts and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from steermoe.corpora.source import Found, Source, entry, locate
from steermoe.errors import SteerMoEError

# For each field, the names that its column goes by; the first that a table has is used.
COLUMNS = {
    "audio": ("audio", "audio_filepath", "audio_path", "audio_file", "path", "file_name", "filename", "file", "wav"),
    "utt_id": ("utt_id", "utterance_id", "id"),
    "text": ("text", "transcript", "transcription", "sentence", "normalized_text", "raw_text"),
    "question": ("question", "questiontext"),
    "answer": ("answer",),
    "language": ("language", "locale", "lang"),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "session": ("session", "session_id"),
    "turn": ("turn",),
    "channel": ("channel",),
    "start": ("start", "start_time", "offset"),
    "end": ("end", "end_time"),
    "duration": ("duration",),
}
TIMES = ("start", "end", "duration")
TITLE_LINES = 20  # how far down the column names are looked for


def csv_table(source: Source) -> Iterator[Found]:
    table = source.file(".csv", ".tsv")
    return read_table(source, table, table.parent)


def read_table(source: Source, table: Path, clips: Path, quotes: bool = True) -> Iterator[Found]:
    """The rows of a table whose paths start from `clips`. Without `quotes`, a tab alone ends a cell."""
    lines = list(io.StringIO(source.text(table)))
    top, delimiter = _find_names(table, lines)
    (_, names), *records = _records(table, lines, top, delimiter, quotes)
    columns = match_columns(table, names)
    width = max(index for index, name in enumerate(names) if name) + 1
    for origin, cells in records:
        fields = {field: cells[index] for field, index in columns.items() if index < len(cells) and cells[index]}
        if delimiter == ";":  # the mark of a locale with decimal commas
            fields |= {field: fields[field].replace(",", ".") for field in TIMES if field in fields}
        if any(cells[width:]):
            yield SteerMoEError(f"{origin}: has more cells than there are columns; quote any that holds {delimiter!r}")
        elif any(cells):
            yield table_entry(origin, fields, clips)


def table_entry(origin: str, cells: Mapping[str, object], clips: Path) -> Found:
    fields = dict(cells)
    if not (name := fields.pop("audio", None)):
        return SteerMoEError(f"{origin}: names no audio")
    if "end" in fields and "start" not in fields:
        return SteerMoEError(f"{origin}: has an end but no start")
    if "start" not in fields:  # the header knows better, and tables give lengths in any unit
        fields.pop("duration", None)
    return entry(origin, locate(str(name), clips), **fields)


def match_columns(table: Path, names: Collection[str]) -> dict[str, int]:
    """The index of the column for each field that the table has."""
    plain = [_plain(name) for name in names]
    columns = {}
    for field, aliases in COLUMNS.items():
        if name := next((alias for alias in aliases if alias in plain), None):
            if plain.count(name) > 1:
                raise SteerMoEError(f"{table}: has more than one column called {name}")
            columns[field] = plain.index(name)
    return columns


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _find_names(table: Path, lines: list[str]) -> tuple[int, str]:
    """The index of the line that names the audio column, and the delimiter that sets that name apart."""
    for top, line in enumerate(lines[:TITLE_LINES]):
        for delimiter in sorted("\t;,|", key=line.count, reverse=True):
            if any(_plain(name.strip().strip('"')) in COLUMNS["audio"] for name in line.split(delimiter)):
                return top, delimiter
    raise SteerMoEError(f"{table}: needs a row of column names, among them one of {', '.join(COLUMNS['audio'])}")


def _records(table: Path, lines: list[str], top: int, delimiter: str, quotes: bool) -> list[tuple[str, list[str]]]:
    """The cells of each record from line `top` on, after its origin."""
    if delimiter == "\t" and not quotes:
        rows = enumerate(lines[top:], top + 1)
        return [(f"{table}, line {number}", [cell.strip() for cell in line.split("\t")]) for number, line in rows]
    reader = csv.reader(lines[top:], delimiter=delimiter, skipinitialspace=True, strict=True)
    records, number = [], top + 1
    try:
        for cells in reader:
            if delimiter == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
                raise csv.Error("an open quote has swallowed the next row")
            records.append((f"{table}, line {number}", [cell.strip() for cell in cells]))
            number = top + reader.line_num + 1
    except csv.Error as error:
        if delimiter == "\t":  # most programs that write tabs give quotes no meaning
            return _records(table, lines, top, delimiter, quotes=False)
        raise SteerMoEError(
            f"{table}, line {number}: a stray quote; put the whole cell in quotes and double those inside it"
        ) from error
    return records
