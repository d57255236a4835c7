"""Contextual biasing: keywords, and the neighbours' names, that the first pass may have missed.

Only those that resemble something in the first pass are searched for, so a long list costs little and does not crowd
the beam. That search only proposes hypotheses. The rescorer decides.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Protocol

import regex
from anyascii import anyascii
from jellyfish import metaphone
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

from steermoe.models.config import Weights
from steermoe.models.llm.context import Context
from steermoe.models.prefix_tree import Match, prefix_tree
from steermoe.models.search import Hypothesis
from steermoe.text.normalize import is_character, written_words

MOST_PHRASES = 8  # of each kind, that one turn is searched for
LEAST_LIKENESS = 0.55  # of a keyword to some words of the first pass, in letters and Metaphone code, from 0 to 1
_IN_SENTENCE = r"(?<=[\p{Ll},] |\b(?:Mrs?|Dr|St)\. )"
PROPER_NOUN = regex.compile(_IN_SENTENCE + r"\p{Lu}\p{Ll}{2,}\b")
NAME = regex.compile(_IN_SENTENCE + r"\p{Lu}\p{L}{3,}|\p{Cased}{7,}")  # capitalised inside a sentence, or long
_LETTER = r"[\p{Cased}\p{N}]"


class Vocabulary(Protocol):
    """A decoder or the LLM."""

    def tokenize(self, text: str) -> list[int]: ...

    def spell(self, tokens: Sequence[int]) -> str: ...


@dataclass(frozen=True)
class Phrases:
    """What one turn is searched for. The fields are named like their weights."""

    keywords: tuple[str, ...] = ()
    names: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.keywords or self.names)

    def tree(self, vocabulary: Vocabulary, weights: Weights) -> Match:
        kinds = (self.keywords, weights.keywords), (self.names, weights.names)
        return prefix_tree(
            (tokens, bonus) for phrases, bonus in kinds for phrase in phrases for tokens in _ways(vocabulary, phrase)
        )

    def respelt(self, vocabulary: Vocabulary, hypothesis: Hypothesis) -> Hypothesis:
        """With each keyword as the user gave it, where the difference is one that no audio can settle.

        That is a proper noun with the same pronunciation; and capitals or signs that the vocabulary lacks, unless it
        lacks the letters too, or makes the keyword an everyday word of one token.
        """
        given = {_pronunciation(word): word for word in self.keywords if word.isalpha() and word.istitle()}
        text = PROPER_NOUN.sub(
            lambda noun: noun[0] if noun[0] in self.keywords else given.get(_pronunciation(noun[0]), noun[0]),
            hypothesis.text,
        )
        for keyword in self.keywords:
            spelt = vocabulary.spell(tokens := vocabulary.tokenize(keyword))
            if len(tokens) > 1 and _sound(spelt)[0] == _sound(keyword)[0] != "" and keyword not in text:
                text = keyword.join(_occurrences(spelt).split(text))
        return replace(hypothesis, text=text)

    def features(self, vocabulary: Vocabulary, text: str) -> dict[str, float]:
        """For each kind, the tokens of its phrases in `text`."""

        def tokens(phrases: Sequence[str]) -> int:
            return sum(len(_occurrences(p).findall(text)) * len(vocabulary.tokenize(p)) for p in phrases)

        return {"keywords": tokens(self.keywords), "names": tokens(self.names)}


def _capitalised(phrase: str) -> str:
    return phrase[0].upper() + phrase[1:] if phrase.islower() else phrase


def _ways(vocabulary: Vocabulary, phrase: str) -> list[list[int]]:
    """Its tokens inside a sentence, at the start of one, and in scripts without spaces after another character."""
    ways = [vocabulary.tokenize(phrase), vocabulary.tokenize(_capitalised(phrase))]
    if is_character(phrase):
        ways.append(vocabulary.tokenize("0" + phrase)[len(vocabulary.tokenize("0")) :])
    return ways


@lru_cache(2**12)
def _occurrences(phrase: str) -> regex.Pattern[str]:
    """As whole words, in scripts that mark them."""
    start, end = (
        guard if regex.match(_LETTER, edge) else ""
        for guard, edge in ((f"(?<!{_LETTER})", phrase[0]), (f"(?!{_LETTER})", phrase[-1]))
    )
    return regex.compile(f"{start}(?:{regex.escape(phrase)}|{regex.escape(_capitalised(phrase))}){end}")


@lru_cache(2**14)
def _sound(text: str) -> tuple[str, str]:
    """Its Latin letters, so that Chinese homophones meet, and its Metaphone code, so that Kathryn meets Catherine."""
    letters = regex.sub(r"[^a-z0-9]", "", anyascii(text).lower())
    return letters, metaphone(letters)


def _pronunciation(word: str) -> tuple[str, str]:
    """Its Metaphone code, with the vowels and the voiced stops, which that code does not tell apart."""
    letters, code = _sound(word)
    return code, regex.sub("[^aeioudg]", "", letters.replace("y", "i"))


def _runs(text: str, most: int) -> list[str]:
    """Every run of up to `most` words."""
    words = [word[0] for word in written_words(text)]
    return [" ".join(words[start : start + count]) for start in range(len(words)) for count in range(1, most + 1)]


def likely_keywords(text: str, keywords: Sequence[str]) -> tuple[str, ...]:
    """Those that are most like some words of `text`."""
    if not keywords or not (runs := _runs(text, 1 + max(len(written_words(keyword)) for keyword in keywords))):
        return ()
    sounds = (["".join(_sound(phrase)) for phrase in side] for side in (keywords, runs))
    likeness = cdist(*sounds, scorer=Indel.normalized_similarity, score_cutoff=LEAST_LIKENESS).max(1)
    return tuple(keywords[i] for i in (-likeness).argsort(kind="stable")[:MOST_PHRASES] if likeness[i])


def likely_names(text: str, context: Context) -> tuple[str, ...]:
    """The neighbours' names that `text` lacks, but for which it has words that sound the same."""
    heard = {_sound(run)[1] for run in _runs(text, 2)} - {""}
    names = dict.fromkeys(name for turn in context.turns for name in NAME.findall(turn.text))
    lacking = (name for name in names if not _occurrences(name.lower()).search(text.lower()))
    return tuple(name for name in lacking if _sound(name)[1] in heard)[:MOST_PHRASES]


def phrases_for(best: Hypothesis, context: Context, weights: Weights) -> Phrases:
    """For a turn whose first pass gave `best`."""
    if best.runaway:
        return Phrases()
    names = likely_names(best.text, context) if weights.names > 0 else ()
    return Phrases(likely_keywords(best.text, context.keywords), names)
