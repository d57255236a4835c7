"""Manifests: JSON Lines, one clip a row."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator, with_config

from steermoe.audio.reading import Span, Waveform, read_audio
from steermoe.errors import SteerMoEError, naming
from steermoe.text.languages import Variety, language_codes, variety_of

StrPath = str | os.PathLike[str]
# Spreadsheets export an empty cell as "".
Blank = BeforeValidator(lambda value: None if isinstance(value, str) and not value.strip() else value)
NEMO_NAMES = {"audio_filepath": "audio", "offset": "start"}


# Slots, not a pydantic model: a million rows must fit in memory.
@with_config(ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False))
@dataclass(frozen=True, slots=True, kw_only=True)
class Labels:
    """What a row says about its clip; enough for scoring. Fields that are not listed are ignored."""

    utt_id: Annotated[str | None, Blank] = None
    audio: Annotated[str | None, Blank] = None
    start: Annotated[Annotated[float, Field(ge=0)] | None, Blank] = None
    channel: Annotated[Annotated[int, Field(ge=0)] | None, Blank] = None
    text: str | None = None
    text_completed: Annotated[str | None, Blank] = None  # the reference with what its transcriber filled in
    question: Annotated[str | None, Blank] = None
    answer: Annotated[str | None, Blank] = None
    language: Annotated[Annotated[str, AfterValidator(language_codes)] | None, Blank] = None
    variety: Variety | None = None  # it follows from the tag that `language` was given as
    speaker: Annotated[str | None, Blank] = None
    session: Annotated[str | None, Blank] = None
    turn: Annotated[int | None, Blank] = None

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, row: Any) -> Any:
        """With NeMo's names for the audio and the start, an `end` as a duration, and what a language's tag implies."""
        if not isinstance(row, dict):
            return row
        row = {ours: row[theirs] for theirs, ours in NEMO_NAMES.items() if theirs in row} | row
        if isinstance(tags := row.get("language"), str) and len(tags) > 3:
            row.setdefault("variety", variety_of(tags))
        if "end" not in cls.__dataclass_fields__ and row.get("end") not in (None, ""):
            start, end = (float(str(row.get(key) or 0)) for key in ("start", "end"))
            if not end > start:
                raise ValueError(f"`end` is {end:g} s, which is not after the start at {start:g} s")
            row |= {"start": start, "duration": round(end - start, 6)}
        return row

    def __post_init__(self) -> None:
        if self.utt_id is None and self.audio is None:
            raise ValueError("a row needs `utt_id` or `audio`")

    @property
    def id(self) -> str:
        start = "" if self.start is None else f"@{self.start}"
        channel = "" if self.channel is None else f"#{self.channel}"
        return self.utt_id or f"{self.audio}{start}{channel}"


@with_config(ConfigDict(coerce_numbers_to_str=True))
@dataclass(frozen=True, slots=True, kw_only=True)
class Listed:
    """A neighbouring turn that a row lists itself."""

    speaker: Annotated[str | None, Blank] = None
    text: Annotated[str | None, Blank] = None
    audio: Annotated[str | None, Blank] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Row(Labels):
    """A clip: the whole of `audio`, or, where `start` is given, `duration` seconds from there."""

    audio: Annotated[str, Field(min_length=1)] = field()
    duration: Annotated[Annotated[float, Field(ge=0)] | None, Blank] = None
    context_history: Annotated[tuple[Listed, ...] | None, Blank] = None
    context_future: Annotated[tuple[Listed, ...] | None, Blank] = None

    @classmethod
    def of(cls, path: StrPath) -> Self:
        """A whole file."""
        return cls(audio=os.fspath(path))

    def line(self) -> str:
        """The row as a manifest holds it."""
        return validator(Row).dump_json(self, exclude_none=True).decode() + "\n"

    @property
    def span(self) -> Span:
        return Span(self.start or 0.0, None if self.start is None else self.duration, self.channel, self.speaker)

    @property
    def lists_context(self) -> bool:
        return self.context_history is not None or self.context_future is not None

    @property
    def listed(self) -> tuple[Listed, ...]:
        return (self.context_history or ()) + (self.context_future or ())

    def read(self, limit: float) -> Waveform:
        return read_audio(self.audio, limit, self.span)

    def located(self, locate: Callable[[str], str], utt_id: str) -> Self:
        """With each of its paths passed through `locate`."""
        listed: dict[str, Any] = {
            side: tuple(replace(turn, audio=turn.audio and locate(turn.audio)) for turn in turns)
            for side in ("context_history", "context_future")
            if (turns := getattr(self, side))
        }
        return replace(self, utt_id=utt_id, audio=locate(self.audio), **listed)


RowT = TypeVar("RowT", bound=Labels)


@cache
def validator(kind: type[Labels]) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def read_manifest(path: StrPath, encoding: str = "utf-8-sig") -> list[Row]:
    """The rows of a manifest, with `audio` resolved against its folder."""
    locate = partial(os.path.join, os.path.dirname(path))  # noqa: PTH120  pathlib is slow for a million
    return [row.located(locate, row.id) for row in read_rows(path, Row, encoding)]


def sessions(rows: Sequence[Labels]) -> list[list[int]]:
    """The indices of each session's rows, by `turn`, else by `start`, else as they stand. A row with none is alone."""
    groups: dict[str | int, list[int]] = {}
    for index, row in enumerate(rows):
        groups.setdefault(row.session or index, []).append(index)
    for group in groups.values():
        for key in ("start", "turn"):
            if len(group) > 1 and all(getattr(rows[index], key) is not None for index in group):
                group.sort(key=lambda index: getattr(rows[index], key))
    return list(groups.values())


def is_manifest(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".jsonl"


def rows_of(path: StrPath, encoding: str = "utf-8-sig") -> list[Row]:
    """The rows of a manifest, or the one row of an audio file."""
    return read_manifest(path, encoding) if is_manifest(path) else [Row.of(path)]


def read_rows(path: StrPath, kind: type[RowT], encoding: str = "utf-8-sig") -> Iterator[RowT]:
    validate, empty = validator(kind).validate_json, True  # type: ignore[arg-type]
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line := line.removeprefix("\ufeff").strip():
            with naming(f"{path}, line {number}"):
                row = validate(line)
            empty = False
            yield row
    if empty:
        raise SteerMoEError(f"{path}: has no rows")


def read_lines(path: StrPath, encoding: str) -> Iterator[str]:
    with naming(path):
        try:
            with Path(path).open(encoding=encoding) as file:
                yield from file
        except (LookupError, UnicodeError) as error:
            decode_text(Path(path).read_bytes(), path, encoding)  # it names the line
            raise SteerMoEError(f"{path}: {error}") from error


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
