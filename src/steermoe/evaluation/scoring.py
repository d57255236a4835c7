"""The one scorer: errors pooled over rows, with bootstrap intervals."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np
from rapidfuzz.distance import Levenshtein

from steermoe.errors import SteerMoEError
from steermoe.manifest import Labels, RowT, StrPath, read_rows
from steermoe.text.normalize import NORMALIZER, characters, is_character, tokens

RESAMPLES = 1000

Pair = tuple[list[str], list[str]]  # the tokens of a reference and of its hypothesis

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rate:
    """Edits per reference token."""

    error_rate: float
    interval: tuple[float, float]  # 95%, from resampling the rows
    errors: int
    tokens: int
    rows: int


@dataclass(frozen=True)
class Rates(Rate):
    """A token is a word, or a character in scripts such as Chinese. `measure` says which the references hold."""

    measure: Literal["WER", "CER", "MER"]  # words, characters, or both
    cer: Rate  # over characters in every script, with the spaces between words


@dataclass(frozen=True)
class Comparison:
    """Against a baseline on the same rows. A negative difference is fewer errors than the baseline's."""

    error_rate: float  # the baseline's
    difference: float
    interval: tuple[float, float]  # 95%, of the difference, from resampling the rows in pairs


@dataclass(frozen=True)
class Score(Rates):
    languages: dict[str, Rates]
    flagged: list[str]  # the languages whose error rate is above twice their mean
    scripts: dict[str, Rate]  # where they are mixed: the rates of the words and of the characters apart
    missing: int  # rows without a hypothesis, which count as empty
    baseline: Comparison | None = None
    normalizer: str = NORMALIZER


def _edits(expected: Sequence[str], found: Sequence[str]) -> tuple[int, int]:
    return Levenshtein.distance(expected, found), len(expected)


def count_errors(reference: str, hypothesis: str, language: str | None) -> tuple[int, int]:
    """The edit distance, and the number of reference tokens."""
    return _edits(tokens(reference, language), tokens(hypothesis, language))


def interval(counts: Sequence[tuple[int, int]]) -> tuple[float, float]:
    """Of the ratio of the two columns' sums."""
    table, random = np.array(counts), np.random.default_rng(0)
    sums = np.array([table[random.integers(len(table), size=len(table))].sum(0) for _ in range(RESAMPLES)])
    low, high = np.percentile(sums[:, 0] / sums[:, 1].clip(min=1), [2.5, 97.5])
    return float(low), float(high)


def _rate(counts: Sequence[tuple[int, int]]) -> Rate:
    errors, total = map(sum, zip(*counts, strict=True))
    return Rate(errors / max(total, 1), interval(counts), errors, total, len(counts))


def _rates(pairs: Sequence[Pair]) -> Rates:
    kinds = {is_character(token) for expected, _ in pairs for token in expected}
    return Rates(
        **vars(_rate([_edits(*pair) for pair in pairs])),
        measure="MER" if len(kinds) > 1 else "CER" if True in kinds else "WER",
        cer=_rate([_edits(*map(characters, pair)) for pair in pairs]),
    )


def _by_script(pairs: Sequence[Pair]) -> dict[str, Rate]:
    def only(pair: Pair, wanted: bool) -> tuple[int, int]:
        return _edits(*([token for token in side if is_character(token) == wanted] for side in pair))

    return {name: _rate([only(pair, name == "characters") for pair in pairs]) for name in ("words", "characters")}


def _pairs(references: Sequence[Labels], texts: Mapping[str, str]) -> list[Pair]:
    return [(tokens(row.text or "", row.language), tokens(texts.get(row.id, ""), row.language)) for row in references]


def _compare(pairs: Sequence[Pair], baseline: Sequence[Pair]) -> Comparison:
    ours, theirs = ([_edits(*pair) for pair in side] for side in (pairs, baseline))
    gap = _rate([(errors - others, total) for (errors, total), (others, _) in zip(ours, theirs, strict=True)])
    return Comparison(_rate(theirs).error_rate, gap.error_rate, gap.interval)


def score_texts(
    references: Sequence[Labels], texts: Mapping[str, str], baseline: Mapping[str, str] | None = None
) -> Score:
    """Score `texts`, by id, against the `text` of each reference, and beside another system's."""
    pairs = _pairs(references, texts)
    by_language = defaultdict(list)
    for row, pair in zip(references, pairs, strict=True):
        by_language[row.language or "unknown"].append(pair)
    rates, languages = _rates(pairs), {language: _rates(rows) for language, rows in sorted(by_language.items())}
    mean = fmean(rate.error_rate for rate in languages.values())
    return Score(
        **vars(rates),
        languages=languages,
        flagged=[language for language, rate in languages.items() if rate.error_rate > 2 * mean],
        scripts=_by_script(pairs) if rates.measure == "MER" else {},
        missing=sum(row.id not in texts for row in references),
        baseline=None if baseline is None else _compare(pairs, _pairs(references, baseline)),
    )


def is_yes_or_no(answer: str) -> bool:
    return tokens(answer, None) in (["yes"], ["no"])


def same_answer(expected: str, given: str, language: str | None) -> bool:
    """Exact match after normalising. Where yes or no is expected, the first word decides."""
    return tokens(expected, language) == tokens(given, language)[: 1 if is_yes_or_no(expected) else None]


def with_text(rows: Sequence[RowT], source: StrPath) -> list[RowT]:
    """The rows that have a transcript. Those with neither that nor an answer are reported."""
    if blank := [row.id for row in rows if row.text is None and row.answer is None]:
        log.warning("%s: %d rows have no `text`, among them %s", source, len(blank), blank[0])
    return [row for row in rows if row.text is not None]


def check_unique(rows: Iterable[Labels], source: StrPath) -> None:
    for id, count in Counter(row.id for row in rows).most_common(1):
        if count > 1:
            raise SteerMoEError(f"{source}: {count} rows have the id {id!r}; give each its own `utt_id`")


def score(
    references: StrPath, hypotheses: StrPath, *, baseline: StrPath | None = None, encoding: str = "utf-8-sig"
) -> Score:
    """Score one JSON Lines file against another, matching rows by `utt_id`."""

    def read(path: StrPath) -> list[Labels]:
        rows = with_text(list(read_rows(path, Labels, encoding)), path)
        if not rows:
            raise SteerMoEError(f"{path}: no row has a `text`")
        check_unique(rows, path)
        return rows

    def texts(path: StrPath) -> dict[str, str]:
        found = {row.id: row.text or "" for row in read(path)}
        if not any(row.id in found for row in expected):
            raise SteerMoEError(f"{path}: no `utt_id` is among those of {references}")
        return found

    expected = read(references)
    return score_texts(expected, texts(hypotheses), None if baseline is None else texts(baseline))
