"""What a caller may choose when decoding. Light enough for `--help` to import."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Literal, get_args

from steermoe.errors import SteerMoEError

Decode = Literal["joint", "llm", "draft"]
Sides = Literal["none", "past", "both"]
Script = Literal["simplified", "traditional"]
Precision = Literal["auto", "float32", "bfloat16", "float16", "int8"]
Format = Literal["txt", "json", "jsonl", "srt", "vtt"]
Grouping = Literal["language", "speaker", "session", "answer"]

BEAM = 5
MAX_BEAM = 32
MAX_KEYWORDS = 1000
MAX_KEYWORD_LENGTH = 100  # characters
MAX_SPEAKERS = 32
ANSWER_TOKENS = 256


@dataclass(frozen=True)
class DecodeOptions:
    """The keywords of `transcribe`, `transcribe_many` and `evaluate`."""

    decode: Decode | None = None  # by default the model's best
    beam: int = BEAM  # 1 is greedy
    # One code, several with commas to detect among, or "auto". By default a manifest row's own, else detected.
    language: str | None = None
    context: Sides | None = None  # which neighbouring turns are read; by default the model's best
    keywords: Sequence[str] = ()  # names and terms, spelt as they are to be written
    script: Script | None = None  # of Mandarin; simplified unless `language` says zh-TW or zh-Hant
    words: bool = False  # give each word its times
    speakers: bool | int = False  # tell the voices apart; a number says how many there are
    turns: str | PathLike[str] | None = None  # an RTTM file or a manifest, instead of finding the turns
    encoding: str = "utf-8-sig"  # of that file, and of manifests

    def __post_init__(self) -> None:
        for name, kind in (("decode", Decode), ("context", Sides), ("script", Script)):
            if (value := getattr(self, name)) not in (None, *get_args(kind)):
                raise SteerMoEError(f"{name} {value!r}: choose from {', '.join(get_args(kind))}")
        if not 1 <= self.beam <= MAX_BEAM:
            raise SteerMoEError(f"beam {self.beam}: choose from 1 to {MAX_BEAM}")
        if not 0 <= self.speakers <= MAX_SPEAKERS:
            raise SteerMoEError(f"{self.speakers} speakers: choose from 1 to {MAX_SPEAKERS}")
        if self.speakers and self.turns:
            raise SteerMoEError("turns that are given keep their own speakers; leave out either speakers or turns")
        object.__setattr__(self, "keywords", _checked(self.keywords))

    @property
    def traditional(self) -> bool:
        tags = (self.language or "").lower().replace("_", "-")
        asked = any(tag in tags for tag in ("zh-tw", "zh-hk", "zh-hant"))
        return asked if self.script is None else self.script == "traditional"


@dataclass(frozen=True)
class Limits:
    """Of the server."""

    requests: int = 64  # running or waiting
    megabytes: float = 512  # of an upload
    hours: float = 4  # of its audio


def check_text(text: str, name: str) -> None:
    if text.encode(errors="ignore").decode() != text:
        raise SteerMoEError(f"{name} is not valid text; check its encoding")


def _checked(keywords: Sequence[str]) -> tuple[str, ...]:
    given = [keywords] if isinstance(keywords, str) else keywords or ()
    distinct = tuple(dict.fromkeys(" ".join(word.split()) for word in given if word.strip()))
    if len(distinct) > MAX_KEYWORDS:
        raise SteerMoEError(f"{len(distinct):,} keywords: give at most {MAX_KEYWORDS:,}")
    for word in distinct:
        check_text(word, "a keyword")
        if len(word) > MAX_KEYWORD_LENGTH:
            raise SteerMoEError(f"the keyword {word[:20]!r}... is longer than {MAX_KEYWORD_LENGTH} characters")
    return distinct
