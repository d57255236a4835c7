"""Long recordings for training: their turns are found and recognised, and an untimed transcript is aligned to those."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from rapidfuzz.distance import Levenshtein

from steermoe.corpora.header import read_header
from steermoe.errors import SteerMoEError
from steermoe.manifest import Row
from steermoe.models.model import SteerMoE
from steermoe.options import DecodeOptions
from steermoe.progress import track
from steermoe.recordings import Recording, transcribe
from steermoe.text.normalize import tokens, written_words
from steermoe.transcripts.results import Transcript

LIKENESS = 0.5  # of the letters of a turn's share of the transcript and of what was recognised, at least
TURN_SECONDS = 8.0  # about

Listen = Callable[[SteerMoE, Sequence[Row]], Iterator[Transcript | SteerMoEError]]

log = logging.getLogger(__name__)


def _letters(text: str) -> str:
    return "".join(tokens(text, None))


def _owners(ours: Sequence[str], theirs: Sequence[tuple[str, int]]) -> Iterator[int]:
    """For each of our words, the turn of those of theirs that it faces, letter by letter; -1 if it faces none."""
    turn_of = np.repeat([turn for _, turn in theirs], [len(word) for word, _ in theirs])
    facing = np.full(sum(map(len, ours)), -1)
    for edit in Levenshtein.opcodes("".join(ours), "".join(word for word, _ in theirs)):
        if edit.tag in ("equal", "replace"):
            facing[edit.src_start : edit.src_end] = turn_of[edit.dest_start : edit.dest_end]
    for own in np.split(facing, np.cumsum([*map(len, ours)], dtype=int))[:-1]:
        yield int(np.bincount(own[own >= 0]).argmax()) if (own >= 0).any() else -1


def share_out(reference: str, heard: Sequence[str]) -> list[str | None]:
    """Each turn's part of `reference`, given what was `heard` in it; None where the two are too unlike to trust."""
    words, found = written_words(reference), [_letters(text) for text in heard]
    ours = [_letters(word[0]) for word in words]
    theirs = [(_letters(word[0]), turn) for turn, text in enumerate(heard) for word in written_words(text)]
    owners: list[int] = []
    here = there = 0
    for block in Levenshtein.opcodes(ours, [word for word, _ in theirs]).as_matching_blocks():
        owners += _owners(ours[here : block.a], theirs[there : block.b])
        here, there = block.a + block.size, block.b + block.size
        owners += [turn for _, turn in theirs[block.b : there]]
    turns = np.maximum.accumulate([0, *owners])[1:]  # a word that faces none stays with the one before it
    shares: list[str | None] = []
    for index, letters in enumerate(found):
        first, last = np.searchsorted(turns, [index, index + 1])
        text = reference[words[first].start() : words[last - 1].end()] if first < last else ""
        trusted = text and Levenshtein.normalized_similarity(_letters(text), letters) >= LIKENESS
        shares.append(" ".join(text.split()) if trusted else None)
    return shares


def divide_evenly(rows: Sequence[Row]) -> list[Row]:
    """For a dry run, which has no model to listen with: as many pieces as there may be turns."""
    pieces = []
    for row in rows:
        start, end = (
            row.span.start,
            row.span.start + (row.span.duration or read_header(row.audio).seconds - row.span.start),
        )
        for time in np.arange(start, end - TURN_SECONDS, TURN_SECONDS).tolist():
            pieces.append(
                replace(row, utt_id=f"{row.id}@{time}", start=time, duration=TURN_SECONDS, text=None, session=row.id)
            )
    return pieces


def transcribe_rows(model: SteerMoE, rows: Sequence[Row]) -> Iterator[Transcript | SteerMoEError]:
    options = DecodeOptions("draft" if "draft" in model.config.modes else None, beam=1, context="none")
    return transcribe(model, [*map(Recording, rows)], options)


def divide(model: SteerMoE, rows: Sequence[Row], listen: Listen = transcribe_rows) -> list[Row]:
    """The turns of `rows`, each of which becomes a session. Rows without `text` give turns without."""

    def turns(own: Sequence[Row]) -> Iterator[list[Row]]:
        for row, found in zip(own, listen(model, own), strict=True):
            if isinstance(found, SteerMoEError):
                log.warning("left out %s", found)
                yield []
                continue
            parts = found.segments
            shares = (
                share_out(row.text, [part.text for part in parts]) if row.text and parts else [row.text] * len(parts)
            )
            kept = [(part, text) for part, text in zip(parts, shares, strict=True) if text or row.text is None]
            if len(kept) < len(parts) or not parts:
                log.warning(
                    "%s: left out %d of %d turns, which its text does not match",
                    row.id,
                    len(parts) - len(kept),
                    len(parts),
                )
            yield [
                replace(
                    row,
                    utt_id=f"{row.id}@{part.start}",
                    start=part.start,
                    duration=round(part.end - part.start, 3),
                    text=text,
                    language=row.language or part.language,
                    session=row.id,
                    turn=None,
                )
                for part, text in kept
            ]

    if not model.config.modes or (not model.has_decoder and not model.config.llm_hears):
        log.warning("left out %d long recordings, as the model to start from cannot transcribe them", len(rows))
        return []
    return [turn for own in track(model.placement.ranks.map(turns, rows), "Finding turns", len(rows)) for turn in own]
