"""Hugging Face's parquet files, whose audio column holds a file's bytes, its path, or both."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steermoe.corpora.source import AUDIO, Found, Source, entry, files_under
from steermoe.corpora.tables import TIMES, match_columns, table_entry
from steermoe.errors import SteerMoEError, first_line

BATCH_ROWS = 64  # few, because each may hold megabytes of audio


def parquet(source: Source) -> Iterator[Found]:
    for path in files_under(source.path, [".parquet"]) if source.path.is_dir() else [source.path]:
        for number, fields in enumerate(_rows(path), 1):
            origin, audio = f"{path}, row {number}", fields.pop("audio", None)
            if not isinstance(audio, dict):
                audio = {"bytes" if isinstance(audio, bytes) else "path": audio}
            if (content := audio.get("bytes")) is None:
                yield table_entry(origin, {**fields, "audio": audio.get("path")}, path.parent)
                continue
            name = Path(audio.get("path") or f"{path.stem}-{number}")
            # An embedded clip is already cut; its times are those of the recording that it came from.
            fields = {"utt_id": name.stem} | {field: fields[field] for field in fields if field not in TIMES}
            yield entry(origin, source.unpacked / _safe_name(name, content), content=content, **fields)


def _safe_name(name: Path, content: bytes) -> str:
    """A name that stays in its folder on any system, and that no other content has."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", name.stem)[:64]
    suffix = name.suffix.lower() if name.suffix.lower() in AUDIO else ".audio"
    return f"{stem}-{hashlib.sha256(content).hexdigest()[:16]}{suffix}"


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise SteerMoEError("parquet files need pyarrow: pip install 'steermoe[parquet]'") from error
    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file)
            columns = _columns(path, table.schema_arrow)
            labels = _class_labels(table.schema_arrow)
            for batch in table.iter_batches(BATCH_ROWS, columns=list(set(columns.values()))):
                for row in batch.to_pylist():
                    row |= {name: labels[name].get(row[name]) for name in labels if name in row}
                    yield {field: row[name] for field, name in columns.items() if row[name] is not None}
    except (pyarrow.ArrowException, OSError) as error:
        raise SteerMoEError(f"{path}: cannot be read as parquet ({first_line(error)})") from error


def _columns(path: Path, schema: Any) -> dict[str, str]:
    """The column for each field. One with embedded files is the audio, whatever it is called."""
    columns = {field: schema.names[index] for field, index in match_columns(path, schema.names).items()}
    embedded = [column.name for column in schema if any(part.name.endswith(".bytes") for part in column.flatten())]
    if len(embedded) == 1:
        columns["audio"] = embedded[0]
    if "audio" not in columns:
        raise SteerMoEError(f"{path}: has no audio column among {', '.join(schema.names)}")
    return columns


def _class_labels(schema: Any) -> dict[str, dict[int, str]]:
    """The names behind columns that are stored as numbers, as languages often are."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {name: dict(enumerate(kind["names"])) for name, kind in features.items() if "names" in kind}
