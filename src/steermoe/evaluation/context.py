"""What context did: its gain, the errors that it brought in, and an audit for leaks."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rapidfuzz.distance import Levenshtein

from steermoe.decoding.first_pass import transcribe_alone
from steermoe.decoding.turns import Turn, map_turns, read_clips
from steermoe.evaluation.parts import ALONE, Reading
from steermoe.evaluation.scoring import count_errors, interval
from steermoe.manifest import Row
from steermoe.models.model import SteerMoE
from steermoe.options import BEAM
from steermoe.text.normalize import tokens

SAMPLED = 0.1  # of the rows, for a person to check


@dataclass(frozen=True)
class Change:
    """A row whose words context changed."""

    utt_id: str
    alone: str
    text: str
    errors: int  # more than it had alone
    supported: bool | None  # whether the stock encoder's beam has each new word; None if it could not be asked


@dataclass(frozen=True)
class Effect:
    gain: float  # (errors alone - errors with context) / errors alone
    interval: tuple[float, float]  # 95%, from resampling the rows in pairs
    over_error: float  # the share of all errors that are new, and whose wrong token is in the context given
    completed_gain: float | None  # against `text_completed`, where rows have it; far above `gain`, it shows a leak
    changes: list[Change]

    def summary(self) -> str:
        low, high = self.interval
        completed = "" if self.completed_gain is None else f"; {self.completed_gain:.1%} on completed references"
        unsupported = sum(change.supported is False for change in self.changes)
        return (
            f"context gain {self.gain:.1%} [{low:.1%}, {high:.1%}]{completed}; over-error {self.over_error:.1%}\n"
            f"context changed {len(self.changes)} rows; in {unsupported}, the stock model's beam lacks a new word"
        )


def _wrong(reference: Sequence[str], found: Sequence[str]) -> set[tuple[int, str]]:
    """The tokens that were written and not said, with their places in the reference."""
    return {
        (edit.src_pos, found[edit.dest_pos]) for edit in Levenshtein.editops(reference, found) if edit.tag != "delete"
    }


def over_errors(row: Row, alone: str, text: str, context: str) -> int:
    reference, before, after, given = (tokens(each, row.language) for each in (row.text or "", alone, text, context))
    return sum(token in given for _, token in _wrong(reference, after) - _wrong(reference, before))


def _gains(rows: Sequence[Row], alone: Mapping[str, str], texts: Mapping[str, str]) -> list[tuple[int, int]]:
    """For each row, the errors that context took away, and those that it had alone."""
    counts = [[count_errors(row.text or "", side[row.id], row.language)[0] for side in (alone, texts)] for row in rows]
    return [(before - after, before) for before, after in counts]


def _ratio(counts: Sequence[tuple[int, int]]) -> float:
    return sum(row[0] for row in counts) / max(1, sum(row[1] for row in counts))


def _isolated(model: SteerMoE, rows: Sequence[Row]) -> dict[str, str]:
    """By id, all that a recogniser without steering or context thinks possible."""

    def listen(turns: list[Turn]) -> list[str]:
        found = transcribe_alone(model, turns, BEAM, stock=True)
        return [" ".join(hypothesis.text for hypothesis in hypotheses) for _, hypotheses in found]

    if not model.has_decoder:
        return {}
    heard = model.placement.ranks.map(lambda own: map_turns(model, listen, read_clips(model, own), True), rows)
    return {row.id: text for row, text in zip(rows, heard, strict=True) if isinstance(text, str)}


def context_effect(model: SteerMoE, rows: Sequence[Row], readings: Mapping[str, Reading]) -> Effect:
    alone = {row.id: readings[row.id].text(ALONE) for row in rows}
    texts = {row.id: readings[row.id].transcript.text for row in rows}
    gains = _gains(rows, alone, texts)
    changed = [
        (row, -gain)
        for row, (gain, _) in zip(rows, gains, strict=True)
        if tokens(alone[row.id], row.language) != tokens(texts[row.id], row.language)
    ]
    isolated = _isolated(model, [row for row, _ in changed])

    def supported(row: Row) -> bool | None:
        now, before, heard = (set(tokens(side.get(row.id, ""), row.language)) for side in (texts, alone, isolated))
        return now - before <= heard if row.id in isolated else None

    completed = [replace(row, text=row.text_completed or row.text) for row in rows]
    brought = sum(over_errors(row, alone[row.id], texts[row.id], readings[row.id].context) for row, _ in changed)
    return Effect(
        gain=_ratio(gains),
        interval=interval(gains),
        over_error=brought / max(1, sum(before - gain for gain, before in gains)),
        completed_gain=_ratio(_gains(completed, alone, texts)) if any(row.text_completed for row in rows) else None,
        changes=[Change(row.id, alone[row.id], texts[row.id], errors, supported(row)) for row, errors in changed],
    )


def audit_sample(rows: Sequence[Row]) -> list[Row]:
    """A random tenth, for a person to compare each `text` with what is really said."""
    return random.Random(0).sample(list(rows), max(1, round(SAMPLED * len(rows))))
