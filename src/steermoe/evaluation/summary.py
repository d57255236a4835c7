"""Scores as lines for people."""

from collections.abc import Mapping

from steermoe.evaluation.scoring import Rate, Rates, Score


def _line(name: str, rate: Rate) -> str:
    low, high = rate.interval
    measure = rate.measure if isinstance(rate, Rates) else ""
    line = f"{name:<20}{rate.error_rate:>8.2%} {measure:3}  [{low:.2%}, {high:.2%}]"
    line += f"  {rate.errors} errors in {rate.tokens} tokens"
    if isinstance(rate, Score) and rate.baseline and rate.baseline.interval != (0, 0):
        low, high = (100 * end for end in rate.baseline.interval)
        gap = f"{100 * rate.baseline.difference:+.2f} points [{low:+.2f}, {high:+.2f}]"
        line += f"; {gap} against {rate.baseline.error_rate:.2%}"
    return line


def summarize(scores: Mapping[str, Score]) -> str:
    """One line for each score, all of the same rows, with the first also split by language."""
    (name, first), *others = scores.items()
    lines = [_line(name, first)]
    if len(first.languages) > 1:
        lines += [
            _line(f"  {language}", rate) + "; above twice the mean" * (language in first.flagged)
            for language, rate in first.languages.items()
        ]
    lines += [_line(f"  in {script}", rate) for script, rate in first.scripts.items()]
    lines += [_line(name, score) for name, score in others]
    missing = f", {first.missing} without a hypothesis" if first.missing else ""
    return "\n".join([*lines, f"{first.rows} rows{missing}; 95% intervals; normaliser {first.normalizer}"])
