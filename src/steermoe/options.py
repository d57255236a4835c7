"""What a caller may choose when decoding. Light enough for `--help` to import."""

from dataclasses import dataclass
from typing import Literal, get_args

from steermoe.errors import SteerMoEError

Decode = Literal["joint", "llm", "draft"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
Format = Literal["txt", "json", "jsonl"]
Grouping = Literal["language", "speaker", "session", "answer"]

BEAM = 5
MAX_BEAM = 32
ANSWER_TOKENS = 256


@dataclass(frozen=True)
class DecodeOptions:
    """`decode` defaults to the model's best mode; a `beam` of 1 is greedy.

    `language` is one code, several with commas to detect among, or "auto" to detect among all.
    Left out, a manifest row's own language is used, and any other clip's is detected.
    """

    decode: Decode | None = None
    beam: int = BEAM
    language: str | None = None

    def __post_init__(self) -> None:
        if self.decode not in (None, *get_args(Decode)):
            raise SteerMoEError(f"decode {self.decode!r}: choose from {', '.join(get_args(Decode))}")
        if not 1 <= self.beam <= MAX_BEAM:
            raise SteerMoEError(f"beam {self.beam}: choose from 1 to {MAX_BEAM}")
