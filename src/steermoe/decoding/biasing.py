"""Contextual biasing: keywords, and the conversation's names and terms, that the first pass may have missed.

Only those that resemble something in the first pass are searched for, so a long list costs little and does not crowd
the beam. That search only proposes hypotheses. The rescorer decides.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Protocol

import regex
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

from steermoe.decoding.nbest import NBest
from steermoe.models.config import Weights
from steermoe.models.llm.context import Context, Neighbour
from steermoe.models.prefix_tree import Match, prefix_tree
from steermoe.models.search import Hypothesis
from steermoe.text.normalize import is_character, written_words
from steermoe.text.phonetics import has_homophone, homophone_keys, pronunciation, runs, sound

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
        """Names too get the keywords' bonus: this search only has to find them."""
        phrases = (*self.keywords, *self.names)
        return prefix_tree((tokens, weights.keywords) for phrase in phrases for tokens in _ways(vocabulary, phrase))

    def respelt(self, vocabulary: Vocabulary, hypothesis: Hypothesis) -> Hypothesis:
        """With each keyword as the user gave it, where the difference is one that no audio can settle.

        That is a proper noun with the same pronunciation; and capitals or signs that the vocabulary lacks, unless it
        lacks the letters too, or makes the keyword an everyday word of one token.
        """
        given = {pronunciation(word): word for word in self.keywords if word.isalpha() and word.istitle()}
        text = PROPER_NOUN.sub(
            lambda noun: noun[0] if noun[0] in self.keywords else given.get(pronunciation(noun[0]), noun[0]),
            hypothesis.text,
        )
        for keyword in self.keywords:
            spelt = vocabulary.spell(tokens := vocabulary.tokenize(keyword))
            if len(tokens) > 1 and sound(spelt)[0] == sound(keyword)[0] != "" and keyword not in text:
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


def likely_keywords(text: str, keywords: Sequence[str]) -> tuple[str, ...]:
    """Those that are most like some words of `text`."""
    if not keywords or not (heard := runs(text, 1 + max(len(written_words(keyword)) for keyword in keywords))):
        return ()
    sounds = (["".join(sound(phrase)) for phrase in side] for side in (keywords, heard))
    likeness = cdist(*sounds, scorer=Indel.normalized_similarity, score_cutoff=LEAST_LIKENESS).max(1)
    return tuple(keywords[i] for i in (-likeness).argsort(kind="stable")[:MOST_PHRASES] if likeness[i])


def heard_names(nbest: NBest) -> dict[str, float]:
    """Each name or term of the best hypothesis, with the posterior of the hypotheses that have it."""
    hypotheses = list(zip(nbest.hypotheses, nbest.posteriors, strict=True))
    names = () if nbest.best.runaway else NAME.findall(nbest.best.text)
    return {name: sum(chance for found, chance in hypotheses if name in found.text) for name in names}


def _names_of(turn: Neighbour) -> Mapping[str, float]:
    return dict.fromkeys(NAME.findall(turn.text), 1.0) if turn.names is None else turn.names


def likely_names(nbest: NBest, context: Context) -> tuple[str, ...]:
    """The conversation's names that a turn lacks, but for which it has words that sound the same.

    Only a spelling that was heard more often or more clearly than the turn's own counts, so two turns never swap
    theirs. Among equals, one that was given as text or came earlier wins.
    """
    text = nbest.best.text
    sounds = homophone_keys(text)
    settled = [*context.earlier, *(_names_of(turn) for turn in context.turns if turn in context.past or not turn.id)]
    later = [_names_of(turn) for turn in context.future if turn.id]
    own = heard_names(nbest)
    heard: dict[str, float] = defaultdict(float)
    for name, chance in (item for names in [*settled, own, *later] for item in names.items()):
        if has_homophone(name, sounds):
            heard[name] += chance

    def support(name: str) -> tuple[float, bool]:
        return round(heard[name], 2), any(name in names for names in settled)

    lacking = [name for name in heard if not _occurrences(name.lower()).search(text.lower())]
    ahead = [
        n
        for n in lacking
        if all(support(n) > support(rival) for rival in own if has_homophone(n, homophone_keys(rival)))
    ]
    return tuple(sorted(ahead, key=support, reverse=True)[:MOST_PHRASES])


def phrases_for(nbest: NBest, context: Context, weights: Weights) -> Phrases:
    """For a turn whose first pass gave `nbest`. Names are of no use unless they or the context have a weight."""
    if nbest.best.runaway:
        return Phrases()
    names = likely_names(nbest, context) if weights.names > 0 or weights.context > 0 else ()
    return Phrases(likely_keywords(nbest.best.text, context.keywords), names)
