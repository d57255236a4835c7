"""The interface of a decoder: what turns an encoder's frames into text in the first pass."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from torch import Tensor

from steermoe.errors import SteerMoEError, first_line
from steermoe.models.config import Base
from steermoe.models.encoders.base import Encoded
from steermoe.models.hub import base_file
from steermoe.models.prefix_tree import Match
from steermoe.models.search import Hypothesis


@dataclass(frozen=True)
class Alignment:
    """Where the tokens of a text lie in it and in its clip, and how sure the decoder is of each."""

    offsets: list[int]  # the character at which each token starts
    frames: list[int]  # the frame at which each token starts, and then that at which the last one ends
    logprobs: list[float]


class Decoder(ABC):
    """Frozen. Every method takes a batch, with one text and one language for each clip."""

    languages: tuple[str, ...] = ("en",)  # that it can write
    scores_languages = False  # whether it has `language_logprobs`
    has_blanks = False  # and `spikes`
    translates = False  # and `translate`

    def __init__(self, model: Any, base: Base) -> None:
        """`model` is the base model as its encoder loaded it, and `base` says where its other files are."""
        self.model, self.base = model, base

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The base model's. A decoder for a model that has none overrides `tokenize` and `spell` instead."""
        path = base_file(self.base, "tokenizer.json")
        try:
            return Tokenizer.from_file(str(path))
        except Exception as error:  # the library has no narrower one
            raise SteerMoEError(f"{path}: {first_line(error)}") from error

    @abstractmethod
    def search(
        self, encoded: Encoded, languages: Sequence[str | None], beam: int, biases: Sequence[Match] | None = None
    ) -> list[list[Hypothesis]]:
        """Each clip's hypotheses, best first and at least one. A beam of 1 is greedy.

        `biases` favour phrases. A search that ranks by summed log-probability sets `per_token=False` on what it finds.
        """

    @abstractmethod
    def score(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None]) -> Tensor:
        """(clips,): the log-probability of each text, with a gradient for `encoded`."""

    @abstractmethod
    def align(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None]) -> list[Alignment]:
        """Forced alignment, from which words get their times and confidences."""

    def loss(
        self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None], stock: Encoded | None
    ) -> tuple[Tensor, Tensor | None]:
        """Two tensors that training sums: the negative log-probability of `texts`, and the loss `window`.

        That is the KL divergence of its predictions from those that it makes from `stock`, the unsteered frames.
        """
        if stock is not None:
            raise SteerMoEError(f"{self.base.id}: its decoder has no loss `window`")
        return -self.score(encoded, texts, languages), None

    def language_logprobs(self, encoded: Encoded, stretches: Tensor) -> Tensor | None:
        """(clips, stretches, languages) from masks (clips, stretches, frames); None if it cannot tell languages."""
        return None

    def spikes(self, encoded: Encoded) -> list[list[tuple[int, str]]]:
        """For each clip, the frames at which greedy search writes something other than a blank, and what it writes."""
        raise NotImplementedError

    def translate(self, encoded: Encoded, languages: Sequence[str | None], beam: int) -> list[Hypothesis]:
        """Each clip in English, from the language that is spoken in it."""
        raise NotImplementedError

    def piece(self, token: int) -> str:
        """With the space before it, if it opens a word."""
        return (self.tokenizer.id_to_token(token) or "").replace("▁", " ")

    def tokenize(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def spell(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), skip_special_tokens=False).strip()

    def offsets(self, tokens: Sequence[int]) -> list[int]:
        """The character at which each token starts. Tokens that share a character all start at it."""
        return [len(self.spell(tokens[:count]).rstrip("\ufffd")) for count in range(len(tokens))]

    def fits(self, text: str) -> bool:
        """Whether it can write this much for one clip."""
        return True

    def count_targets(self, text: str) -> int:
        """What the loss of `text` is divided by."""
        return max(1, len(self.tokenize(text)))


def monotonic(affinity: Tensor) -> list[int]:
    """The first frame of each row of (rows, frames), on the path that takes them in order and gains the most."""
    sums = np.pad(affinity.float().cpu().numpy().cumsum(1, np.float64), ((0, 0), (1, 0)))
    best, entries = sums[0], []
    for row in sums[1:]:
        entries.append(best - row)  # for each frame, the worth of beginning this row there
        best = row + np.maximum.accumulate(entries[-1])
    starts = [affinity.shape[1]]
    for entry in reversed(entries):
        starts.append(int(entry[: starts[-1] + 1].argmax()))
    return [0, *starts[:0:-1]]


def word_tokens(decoder: Decoder, text: str) -> tuple[list[int], list[int]]:
    """The tokens of `text`, and for each the start of its word: for decoders that cannot spell every character."""
    pairs = [(token, word.start()) for word in re.finditer(r"\s*\S+", text) for token in decoder.tokenize(word[0])]
    return [token for token, _ in pairs], [start for _, start in pairs]
