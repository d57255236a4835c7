"""From recordings of any length to turns, and from their segments back to one transcript each."""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from steermoe.audio.channels import turns_on_channels, voiced_channels
from steermoe.audio.reading import BLOCK, SAMPLE_RATE, Audio, Sound, Span, Waveform, mix_down, open_audio, read_audio
from steermoe.audio.spans import cut, read_spans, spans_of
from steermoe.audio.speakers import check_extra, find_speakers
from steermoe.audio.voice import Piece, find_turns, needs_cutting
from steermoe.decoding.turns import End, Turn, heard_languages, row_languages
from steermoe.errors import SteerMoEError
from steermoe.manifest import Listed, Row, sessions
from steermoe.models.llm.context import FUTURE_TURNS, PAST_TURNS, Neighbour
from steermoe.models.model import SteerMoE
from steermoe.options import DecodeOptions
from steermoe.session import recognize, with_defaults
from steermoe.text.languages import variety_of
from steermoe.transcripts.results import Segment, Transcript, describe_losses

R = TypeVar("R")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recording:
    """An input: a row that describes it, and its audio where that is not at the row's path."""

    row: Row
    audio: Audio | None = None
    rate: int | None = None
    limit: float = np.inf  # seconds


Watch = Callable[[Iterator[Segment | End]], Iterator[Segment | End]]


class Reader:
    """Streams turns. A recording that fits the encoder, without a long pause, is one turn. Any other is cut."""

    def __init__(self, model: SteerMoE, options: DecodeOptions, rehear: bool = False, salvage: bool = False) -> None:
        """With `rehear`, a listed neighbour's audio is recognised even where its text is given.

        With `salvage`, a damaged recording gives what can be read and its `End` names the rest; else it is an error.
        """
        heard_languages(model, options.language)  # a bad option is one error, not one for each row
        if options.speakers:
            check_extra()
        self.model, self.options, self.rehear, self.salvage = model, options, rehear, salvage
        self.spans = read_spans(options.turns, options.encoding) if options.turns else None

    def stream(self, recordings: Sequence[Recording]) -> Iterator[Turn | End]:
        for recording in recordings:
            try:
                yield from self._turns(recording, alone=len(recordings) == 1)
            except SteerMoEError as error:
                yield End(recording.row.id, error)

    def _turns(self, recording: Recording, alone: bool) -> Iterator[Turn | End]:
        row, audio = recording.row, recording.row.audio if recording.audio is None else recording.audio
        tags = self.options.language or row.language
        languages, variety = row_languages(self.model, row.id, tags), variety_of(tags) or row.variety
        session: Hashable = row.session or object()
        listed = self._listed(row, languages)
        track, limit = self.options.track, recording.limit
        with open_audio(audio, row.span, recording.rate, row.audio, limit, track, self.salvage) as sound:
            for span, piece, whole in self._pieces(sound, alone):
                start = span.start + piece.start
                id = row.id if whole else f"{row.id}@{start:.2f}"
                yield Turn(id, piece.samples, languages, start, session, span.speaker, listed, variety)
        if track is None and (found := sound.findings).tracks > 1:
            log.warning(
                "%s: has %d audio tracks; number %d was read, and --track chooses another, counting from 0",
                *(row.id, found.tracks, found.track),
            )
        yield End(row.id, lost=sound.lost)

    def _pieces(self, sound: Sound, alone: bool) -> Iterator[tuple[Span, Piece, bool]]:
        """With the span that each lies in, and whether it is the whole recording."""
        window, channels = self.model.encoder.window, sound.channels()
        opening = next(channels)
        parts: Iterable[tuple[Span, Iterable[Waveform]]] = [(sound.span, map(mix_down, chain([opening], channels)))]
        if (spans := self._spans(sound, alone, len(opening))) is not None:
            parts = (
                (span, np.split(samples, range(BLOCK, len(samples), BLOCK))) for span, samples in cut(sound, spans)
            )
        for span, blocks in parts:
            rest = iter(blocks)
            first = list(islice(rest, 2))
            if len(first) == 1 and len(first[0]) <= window * SAMPLE_RATE and not needs_cutting(first[0]):
                yield span, Piece(0.0, first[0]), spans is None
            else:
                yield from ((span, piece, False) for piece in find_turns(chain(first, rest), window))

    def _spans(self, sound: Sound, alone: bool, channels: int) -> list[Span] | None:
        """Its turns, where they are given or follow from its voices; None if its pauses are to decide."""
        window = self.model.encoder.window
        if self.spans:
            return spans_of(self.spans, sound.name, alone)
        if self.options.speakers:
            return find_speakers(sound, window, self.options.speakers)
        voiced = voiced_channels(sound, crosstalk=False) if channels > 1 else []
        return (turns_on_channels(sound, voiced, window) or None) if voiced else None

    def _listed(self, row: Row, languages: tuple[str, ...]) -> tuple[list[Neighbour | Turn], ...] | None:
        if not row.lists_context or self.options.context == "none":
            return None

        def read(turn: Listed) -> Neighbour | Turn:
            if turn.audio and (self.rehear or not turn.text):
                return Turn(
                    turn.audio, read_audio(turn.audio, self.model.encoder.window), languages, speaker=turn.speaker
                )
            return Neighbour(turn.text or "", turn.speaker)

        past, future = (row.context_history or ())[-PAST_TURNS:], (row.context_future or ())[:FUTURE_TURNS]
        return [*map(read, past)], [*map(read, future)]


def gather(items: Iterable[R | End]) -> Iterator[tuple[End, list[R]]]:
    """Each recording's end, with what came of its turns."""
    found: list[R] = []
    for item in items:
        if isinstance(item, End):
            yield item, found
            found = []
        else:
            found.append(item)


def by_session(rows: Sequence[Row], work: Callable[[list[int]], Iterable[R]]) -> Iterator[R]:
    """`work` gets the rows' indices with each session's together and in order. Its results come in the rows' order."""
    order = [index for session in sessions(rows) for index in session]
    return in_order(order, work(order))


def in_order(places: Sequence[int], results: Iterable[R]) -> Iterator[R]:
    """Each result as soon as all those of earlier `places` have come."""
    early: dict[int, R] = {}
    due = 0
    for place, result in zip(places, results, strict=True):
        early[place] = result
        while due in early:
            yield early.pop(due)
            due += 1


def transcript_of(end: End, found: Sequence[Segment]) -> Transcript:
    """Among several turns, those without words are left out."""
    if end.lost:
        log.warning("%s: %s", end.id, describe_losses(end.lost))
    return Transcript(end.id, tuple(segment for segment in found if segment.text or len(found) == 1), end.lost)


def transcribe(
    model: SteerMoE,
    recordings: Sequence[Recording],
    options: DecodeOptions,
    watch: Watch = iter,
) -> Iterator[Transcript | SteerMoEError]:
    """A transcript or an error for each recording, in order. `watch` sees the segments as they come."""
    options = with_defaults(model, options)
    reader = Reader(model, options, salvage=True)

    def work(order: list[int]) -> Iterator[Transcript | SteerMoEError]:
        found = watch(recognize(model, reader.stream([recordings[index] for index in order]), options))
        return (end.error or transcript_of(end, parts) for end, parts in gather(found))

    return by_session([recording.row for recording in recordings], work)
