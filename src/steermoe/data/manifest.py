"""Manifests: JSON Lines, one clip a row."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from steermoe.data.audio import Span, Waveform, read_audio
from steermoe.data.languages import language_code
from steermoe.errors import SteerMoEError, naming

StrPath = str | os.PathLike[str]
# Spreadsheets export an empty cell as "".
Blank = BeforeValidator(lambda value: None if isinstance(value, str) and not value.strip() else value)


class Labels(BaseModel):
    """What a row says about its clip; enough for scoring. Fields that are not listed are ignored."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    utt_id: Annotated[str | None, Blank] = None
    audio: Annotated[str | None, Blank] = None
    start: Annotated[Annotated[float, Field(ge=0)] | None, Blank] = None
    channel: Annotated[Annotated[int, Field(ge=0)] | None, Blank] = None
    text: str | None = None
    question: Annotated[str | None, Blank] = None
    answer: Annotated[str | None, Blank] = None
    language: Annotated[Annotated[str, AfterValidator(language_code)] | None, Blank] = None
    speaker: Annotated[str | None, Blank] = None
    session: Annotated[str | None, Blank] = None
    turn: Annotated[int | None, Blank] = None

    @model_validator(mode="after")
    def _is_identified(self) -> Self:
        if self.utt_id is None and self.audio is None:
            raise ValueError("a row needs `utt_id` or `audio`")
        return self

    @property
    def id(self) -> str:
        start = "" if self.start is None else f"@{self.start}"
        channel = "" if self.channel is None else f"#{self.channel}"
        return self.utt_id or f"{self.audio}{start}{channel}"


class Row(Labels):
    """A clip: the whole of `audio`, or, where `start` is given, `duration` seconds from there."""

    audio: str = Field(min_length=1)
    duration: Annotated[Annotated[float, Field(ge=0)] | None, Blank] = None

    @classmethod
    def of(cls, path: StrPath) -> Self:
        """A whole file. Its name is not validated, since a file system allows names that are no valid text."""
        return cls.model_construct(audio=os.fspath(path))

    def read(self, limit: float) -> Waveform:
        duration = None if self.start is None else self.duration
        return read_audio(self.audio, limit, Span(self.start or 0.0, duration, self.channel))


RowT = TypeVar("RowT", bound=Labels)


def read_manifest(path: StrPath, encoding: str = "utf-8-sig") -> list[Row]:
    """The rows of a manifest, with `audio` resolved against its folder."""
    folder = Path(path).parent
    return [
        row.model_copy(update={"utt_id": row.id, "audio": str(folder / row.audio)})
        for row in read_rows(path, Row, encoding)
    ]


def is_manifest(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".jsonl"


def rows_of(path: StrPath, encoding: str = "utf-8-sig") -> list[Row]:
    """The rows of a manifest, or the one row of an audio file."""
    return read_manifest(path, encoding) if is_manifest(path) else [Row.of(path)]


def read_rows(path: StrPath, kind: type[RowT], encoding: str = "utf-8-sig") -> Iterator[RowT]:
    with naming(path):
        lines = decode_text(Path(path).read_bytes(), path, encoding).split("\n")
    rows = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not rows:
        raise SteerMoEError(f"{path}: has no rows")
    for number, line in rows:
        with naming(f"{path}, line {number}"):
            row = kind.model_validate_json(line.strip())
        yield row


def decode_text(content: bytes, path: StrPath, encoding: str) -> str:
    """The `content` of the file at `path`, less any byte-order mark. The encoding is the user's to name."""
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise SteerMoEError(f"unknown encoding {encoding!r}; try one such as cp1252 or utf-16") from error
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise SteerMoEError(
            f"{path}, line {number}: not valid {error.encoding}; name the file's encoding with --encoding"
        ) from error
