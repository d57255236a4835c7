"""Bringing in words that the beam never proposed: keywords, and what confident neighbours said.

Such a word is tried only in the place of words that sound like it, and the head scores each try against the audio.
So a word that was not said can only come in for one that sounds nearly the same.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import regex
from anyascii import anyascii
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

from steermoe.decoding.neighbours import Placed
from steermoe.decoding.turns import map_heard
from steermoe.models.encoders.base import Encoded, Head
from steermoe.models.llm.context import Context
from steermoe.models.network import Network
from steermoe.models.search import Hypothesis
from steermoe.text.normalize import is_character, written_words

MOST_TRIES = 8  # a turn
SURE = 0.6  # the confidence of a neighbour whose words are tried
# Nats at most, for a keyword in the place of itself in another case, or of an everyday word:
# not every "it" is "IT", nor every "carry" "Carrie".
DOUBTED = 4.0
_STOPS = ".?!。？！"
_SPELLINGS = [
    (r"ph", "f"),
    (r"c(?=[eiy])|z", "s"),
    (r"ck|c(?!h)|q", "k"),
    (r"x", "ks"),
    (r"y|ee", "i"),
    (r"(.)\1", r"\1"),
    (r"(?<=...[^aeiou])e$", ""),
]
_CORE = regex.compile(r"[\p{L}\p{N}].*(?<=[\p{L}\p{M}\p{N}])")  # a word without the punctuation around it
_NAME = regex.compile(r"(?<=[\p{Ll},] |\b(?:Mrs?|Dr|St)\. )\p{Lu}\p{L}{3,}|\p{Cased}{7,}")


class Source(NamedTuple):
    """Nats in a word's favour, by how like it sounds to what it replaces. Below the first likeness it is not tried."""

    likenesses: tuple[float, ...]
    bonuses: tuple[float, ...]


KEYWORD = Source((0.7, 0.8, 0.9, 1.0), (2.5, 5.0, 7.5, 14.0))
NEIGHBOUR = Source((0.8,), (3.0,))


@dataclass(frozen=True)
class Swap:
    start: int
    end: int
    word: str
    likeness: float
    bonus: float

    def overlaps(self, other: "Swap") -> bool:
        return self.start < other.end and other.start < self.end


@lru_cache(2**14)
def sound(text: str) -> str:
    """A rough spelling in Latin letters, so that Chinese homophones meet as well as Kathryn and Catherine."""
    spelt = re.sub(r"[^a-z0-9]", "", anyascii(text).lower())
    for pattern, plain in _SPELLINGS:
        spelt = re.sub(pattern, plain, spelt)
    # Vowels are the least reliable part of a spelling: they count half as much as consonants.
    return re.sub(r"[aeiou]", r"a\g<0>", re.sub(r"[^aeiou]", r"\g<0>\g<0>", spelt)).replace("aa", "aä")


def _stretches(text: str, most: int) -> Iterator[tuple[int, int]]:
    cores = [core.span() for word in written_words(text) if (core := _CORE.search(text, *word.span()))]
    for index, (start, _) in enumerate(cores):
        for _, end in cores[index : index + most]:
            yield start, end
            if text[end - 2 : end] in ("'s", "’s"):
                yield start, end - 2


def _swap(text: str, place: tuple[int, int], word: str, likeness: float, source: Source) -> Swap | None:
    (start, end), core = place, _CORE.search(word)
    if core is None or set(text[start:end]) & set(_STOPS) - set(word):
        return None
    # Such as "C++" and ".NET" take the place of their own signs too.
    start -= len(commonprefix([text[:start][::-1], word[: core.start()][::-1]]))  # noqa: RUF071
    end += len(commonprefix([text[end:], word[core.end() :]]))  # noqa: RUF071
    recased = text[start:end].lower() == word.lower()
    return Swap(start, end, word, likeness, DOUBTED if recased else float(np.interp(likeness, *source)))


def swaps(text: str, words: Sequence[str], source: Source) -> list[Swap]:
    """The places in `text` where one of `words` may have been said, likeliest first."""
    if not words:
        return []
    places = list(_stretches(text, 2 + max(len(written_words(word)) for word in words)))
    sounds = [sound(text[start:end]) for start, end in places]
    likeness = cdist(
        sounds, [*map(sound, words)], scorer=Indel.normalized_similarity, score_cutoff=source.likenesses[0]
    )
    matches = zip(*likeness.nonzero(), strict=True)
    found = [swap for p, w in matches if (swap := _swap(text, places[p], words[w], likeness[p, w], source))]
    found.sort(key=lambda swap: -swap.likeness)
    kept: list[Swap] = []
    for swap in found[: 8 * MOST_TRIES]:
        # Words that already are a keyword stay, and a keyword does not swallow the words beside its best place.
        better = [other for other in kept if other.overlaps(swap)]
        if not any(
            _is_there(text, other) or (other.word == swap.word and swap.start <= other.start and other.end <= swap.end)
            for other in better
        ):
            kept.append(swap)
    return kept


def _is_there(text: str, swap: Swap) -> bool:
    return _swapped(text, [swap]) == text


def _swapped(text: str, chosen: Sequence[Swap]) -> str:
    for swap in sorted(chosen, key=lambda swap: -swap.start):
        opens = not text[: swap.start].strip("\"'“") or text[: swap.start].rstrip()[-1] in ".?!"
        word = swap.word[0].upper() + swap.word[1:] if opens and swap.word.islower() else swap.word
        text = text[: swap.start] + word + text[swap.end :]
    return text


def _tries(text: str, context: Context) -> list[Swap]:
    said = [word for turn in context.turns if turn.confidence >= SURE for word in _NAME.findall(turn.text)]
    named = swaps(text, context.keywords, KEYWORD)
    heard = [
        swap
        for swap in swaps(text, list(dict.fromkeys(said)), NEIGHBOUR)
        if text[swap.start : swap.end].lower() != swap.word.lower() and not any(map(swap.overlaps, named))
    ]
    return [swap for swap in named + heard if not _is_there(text, swap) and not _splits(text, swap)][:MOST_TRIES]


def _splits(text: str, swap: Swap) -> bool:
    """A word in characters has as many of them as the one that it is taken for."""
    return is_character(swap.word) and len(swap.word) != swap.end - swap.start and swap.likeness < 0.85


def _is_everyday(head: Head, text: str, swap: Swap) -> bool:
    """Whether a name would replace a word so common that the head has one token for it."""
    word = text[swap.start : swap.end]
    return word.islower() and not swap.word.islower() and head.targets(word) == head.targets("a")


def plausible_keywords(text: str, context: Context) -> tuple[str, ...]:
    """Those that sound like something in `text`: the LLM is shown no others."""
    return tuple(dict.fromkeys(swap.word for swap in swaps(text, context.keywords, KEYWORD)))[:MOST_TRIES]


def biased_beams(network: Network, placed: Sequence[Placed]) -> list[list[Hypothesis]]:
    """Each turn's beam with the tries among it, best first."""

    def fitting(text: str, context: Context) -> list[Swap]:
        fits = network.head.fits
        found = [swap for swap in _tries(text, context) if fits(text) and fits(_swapped(text, [swap]))]
        return [replace(s, bonus=min(s.bonus, DOUBTED)) if _is_everyday(network.head, text, s) else s for s in found]

    beams = [item.heard.beam for item in placed]
    tried = [
        (index, item.heard, found)
        for index, item in enumerate(placed)
        if not item.heard.best.runaway and (found := fitting(item.heard.best.text, item.context))
    ]

    def score(batch: list[int]) -> list[list[Hypothesis]]:
        rows = [tried[index][1:] for index in batch]
        texts = [[heard.best.text, *(_swapped(heard.best.text, [swap]) for swap in found)] for heard, found in rows]
        encoded = Encoded.join([heard.encoded for heard, _ in rows])
        return network.head.score(encoded, texts, [heard.language or "en" for heard, _ in rows])

    for (index, heard, found), scored in zip(tried, map_heard(network, score, [row[1] for row in tried]), strict=True):
        gains = [
            (new.logprob - scored[0].logprob + swap.bonus, swap) for new, swap in zip(scored[1:], found, strict=True)
        ]
        beams[index] = sorted(heard.beam + _proposals(heard.best, gains), key=lambda hypothesis: -hypothesis.score)
    return beams


def _proposals(best: Hypothesis, gains: list[tuple[float, Swap]]) -> list[Hypothesis]:
    """Each swap alone, and all that gain together."""
    together: list[tuple[float, Swap]] = []
    for gain, swap in sorted(gains, key=lambda pair: -pair[0]):
        if gain > 0 and not any(swap.overlaps(other) for _, other in together):
            together.append((gain, swap))
    return [
        replace(best, text=_swapped(best.text, [s for _, s in group]), logprob=best.logprob + sum(g for g, _ in group))
        for group in [*([pair] for pair in gains), together]
        if group
    ]
