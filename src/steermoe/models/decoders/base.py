"""The interface of a decoder: what turns an encoder's frames into text in the first pass."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from steermoe.models.encoders.base import Encoded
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

    def __init__(self, model: Any, tokenizer: Any) -> None:
        """From the base model and its tokenizer, as transformers loads them."""
        self.model, self.tokenizer = model, tokenizer

    @abstractmethod
    def search(
        self, encoded: Encoded, languages: Sequence[str | None], beam: int, biases: Sequence[Match] | None = None
    ) -> list[list[Hypothesis]]:
        """Each clip's hypotheses, best first and at least one. A beam of 1 is greedy. `biases` favour phrases."""

    @abstractmethod
    def score(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None]) -> Tensor:
        """(clips,): the log-probability of each text, with a gradient for `encoded`."""

    @abstractmethod
    def align(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None]) -> list[Alignment]:
        """Forced alignment, from which words get their times and confidences."""

    def loss(
        self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None], stock: Encoded | None
    ) -> tuple[Tensor, Tensor | None]:
        """The terms of the cost of `texts`; and those of the divergence from what it predicts from `stock`, if any."""
        return -self.score(encoded, texts, languages), None

    def language_logprobs(self, encoded: Encoded, stretches: Tensor) -> Tensor | None:
        """(clips, stretches, languages) from masks (clips, stretches, frames); None if it cannot tell languages."""
        return None

    def tokenize(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False)

    def spell(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.backend_tokenizer.decode(list(tokens), skip_special_tokens=False).strip()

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
