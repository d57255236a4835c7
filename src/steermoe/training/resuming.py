"""Resuming a run whose long recordings an earlier release cut into turns.

A checkpoint holds only a hash of its clips, so the same turns have to be found again. The hash then proves them right.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from steermoe.audio.reading import open_audio
from steermoe.audio.voice import find_turns
from steermoe.decoding.first_pass import transcribe_alone
from steermoe.decoding.turns import End, Turn, map_turns, row_languages
from steermoe.errors import SteerMoEError
from steermoe.manifest import Row
from steermoe.models.model import SteerMoE
from steermoe.recordings import gather, transcript_of
from steermoe.text.normalize import in_script
from steermoe.training.build import load_baseline
from steermoe.training.checkpoint import Checkpoint
from steermoe.training.corpus import Clip, is_foreign, read_corpus
from steermoe.training.divide import Listen, divide, transcribe_rows
from steermoe.training.recipe import Recipe
from steermoe.transcripts.results import Segment, Transcript

Fingerprint = Callable[[SteerMoE, Recipe, Sequence[Clip], Sequence[Clip]], bytes]

log = logging.getLogger(__name__)


def read_as_trained(
    model: SteerMoE, recipe: Recipe, checkpoint: Path, fingerprint: Fingerprint
) -> tuple[list[Clip], list[Clip]]:
    """As `read_corpus`, but with the earlier release's turns if today's do not fit the `checkpoint`."""
    long: list[Row] = []

    def into_turns(listen: Listen, rows: Sequence[Row]) -> list[Row]:
        long.extend(rows)
        return divide(load_baseline(recipe, model.placement), rows, listen)

    corpus = read_corpus(model, recipe, partial(into_turns, transcribe_rows))
    if not long:
        return corpus
    native = ([clip for clip in part if not is_foreign(model, clip)] for part in corpus)
    if not model.placement.ranks.first(Checkpoint(checkpoint, fingerprint(model, recipe, *native)).is_of_another_run):
        return corpus
    log.info("%s: does not fit these turns; cutting the long recordings as earlier releases did", checkpoint)
    return read_corpus(model, recipe, partial(into_turns, transcribe_as_before))


def transcribe_as_before(model: SteerMoE, rows: Sequence[Row]) -> Iterator[Transcript | SteerMoEError]:
    """Turns come from the mix of all channels at one gain, each is searched once, and damage is an error."""
    if "draft" not in model.config.modes:
        return transcribe_rows(model, rows)

    def turns(row: Row) -> Iterator[Turn | End]:
        try:
            languages = row_languages(model, row.id, row.language)
            with open_audio(row.audio, row.span) as sound:
                for piece in find_turns(sound.mono(), model.encoder.window, levelled=False):
                    yield Turn(row.id, piece.samples, languages, row.span.start + piece.start)
            yield End(row.id)
        except SteerMoEError as error:
            yield End(row.id, error)

    def segments(batch: list[Turn]) -> list[Segment]:
        return [
            Segment(round(turn.start, 3), round(turn.start + turn.seconds, 3), in_script(best.text, code, False), code)
            for turn, (code, (best, *_)) in zip(batch, transcribe_alone(model, batch, beam=1), strict=True)
        ]

    found = map_turns(model, segments, (turn for row in rows for turn in turns(row)))
    return (end.error or transcript_of(end, parts) for end, parts in gather(found))
