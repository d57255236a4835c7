"""What a caller may choose when decoding. Light enough for `--help` to import."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any, Literal, Self, get_args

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
    track: int | None = None  # of several audio tracks, counted from 0; by default the one that a player would choose
    translate: bool = False  # into English

    def __post_init__(self) -> None:
        for name, kind in (("decode", Decode), ("context", Sides), ("script", Script)):
            if (value := getattr(self, name)) not in (None, *get_args(kind)):
                raise SteerMoEError(f"{name} {value!r}: choose from {', '.join(get_args(kind))}")
        if not isinstance(self.language, str | None):
            raise SteerMoEError(f"language {self.language!r}: give one text, such as 'en' or 'zh,en'")
        if not 1 <= self.beam <= MAX_BEAM:
            raise SteerMoEError(f"beam {self.beam}: choose from 1 to {MAX_BEAM}")
        if not 0 <= self.speakers <= MAX_SPEAKERS:
            raise SteerMoEError(f"{self.speakers} speakers: choose from 1 to {MAX_SPEAKERS}")
        if self.track is not None and not (isinstance(self.track, int) and self.track >= 0):
            raise SteerMoEError(f"track {self.track!r}: give a number, counted from 0")
        if self.speakers and self.turns:
            raise SteerMoEError("turns that are given keep their own speakers; leave out either speakers or turns")
        object.__setattr__(self, "keywords", _checked(self.keywords))

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """From a caller's keyword arguments."""
        if unknown := keywords.keys() - (known := [field.name for field in fields(cls)]):
            raise SteerMoEError(f"unknown option {min(unknown)!r}: choose from {', '.join(known)}")
        return cls(**keywords)


@dataclass(frozen=True)
class Limits:
    """Of the server."""

    requests: int = 64  # running or waiting
    megabytes: float = 512  # of an upload
    hours: float = 4  # of its audio, or of a live session's
    origins: tuple[str, ...] = ()  # other sites whose pages may call it

    def __post_init__(self) -> None:
        for origin in self.origins:
            if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/\s*A-Z]+", origin):
                raise SteerMoEError(f"origin {origin!r}: give it as a browser does, such as https://example.org:8443")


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
