"""The one scorer: errors pooled over rows, with bootstrap intervals."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein

from steermoe.data.manifest import Labels, RowT, StrPath, read_rows
from steermoe.data.normalize import NORMALIZER, tokens
from steermoe.errors import SteerMoEError

RESAMPLES = 1000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rate:
    """Edits per reference token: WER, or CER in scripts that are scored by character."""

    error_rate: float
    interval: tuple[float, float]  # 95%, from resampling the rows
    errors: int
    tokens: int
    rows: int


@dataclass(frozen=True)
class Comparison:
    """Against a baseline on the same rows. A negative difference is fewer errors than the baseline's."""

    error_rate: float  # the baseline's
    difference: float
    interval: tuple[float, float]  # 95%, of the difference, from resampling the rows in pairs


@dataclass(frozen=True)
class Score(Rate):
    languages: dict[str, Rate]
    missing: int  # rows without a hypothesis, which count as empty
    baseline: Comparison | None = None
    normalizer: str = NORMALIZER


def count_errors(reference: str, hypothesis: str, language: str | None) -> tuple[int, int]:
    """The edit distance, and the number of reference tokens."""
    expected = tokens(reference, language)
    return Levenshtein.distance(expected, tokens(hypothesis, language)), len(expected)


def _interval(counts: Sequence[tuple[int, int]]) -> tuple[float, float]:
    """Of the ratio of the two columns' sums."""
    table, random = np.array(counts), np.random.default_rng(0)
    sums = np.array([table[random.integers(len(table), size=len(table))].sum(0) for _ in range(RESAMPLES)])
    low, high = np.percentile(sums[:, 0] / sums[:, 1].clip(min=1), [2.5, 97.5])
    return float(low), float(high)


def _rate(counts: Sequence[tuple[int, int]]) -> Rate:
    errors, total = map(sum, zip(*counts, strict=True))
    return Rate(errors / max(total, 1), _interval(counts), errors, total, len(counts))


def _counts(references: Sequence[Labels], texts: Mapping[str, str]) -> list[tuple[int, int]]:
    return [count_errors(row.text or "", texts.get(row.id, ""), row.language) for row in references]


def _compare(counts: Sequence[tuple[int, int]], baseline: Sequence[tuple[int, int]]) -> Comparison:
    gap = _rate([(errors - others, total) for (errors, total), (others, _) in zip(counts, baseline, strict=True)])
    return Comparison(_rate(baseline).error_rate, gap.error_rate, gap.interval)


def score_texts(
    references: Sequence[Labels], texts: Mapping[str, str], baseline: Mapping[str, str] | None = None
) -> Score:
    """Score `texts`, by id, against the `text` of each reference, and beside another system's."""
    counts = _counts(references, texts)
    by_language = defaultdict(list)
    for row, count in zip(references, counts, strict=True):
        by_language[row.language or "unknown"].append(count)
    return Score(
        **vars(_rate(counts)),
        languages={language: _rate(rows) for language, rows in sorted(by_language.items())},
        missing=sum(row.id not in texts for row in references),
        baseline=None if baseline is None else _compare(counts, _counts(references, baseline)),
    )


def same_answer(expected: str, given: str, language: str | None) -> bool:
    """Exact match after normalising."""
    return tokens(expected, language) == tokens(given, language)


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
