"""Live recognition: partial words while someone speaks, a final turn at the pause, and later a revision.

Three kinds of work are called in turn, each on any number of streams at once: `finals`, `partials` and `revisions`.
A pause has to last a while before it ends a turn. That time is used to decode the turn as if it had ended.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from steermoe.audio.endpointing import Endpointer, Endpointing
from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.audio.voice import Piece, quiet_moments
from steermoe.decoding.first_pass import transcribe_alone
from steermoe.decoding.segments import Decoded
from steermoe.decoding.turns import Turn, heard_languages, in_batches
from steermoe.errors import SteerMoEError
from steermoe.models.llm.context import Neighbour
from steermoe.models.model import SteerMoE
from steermoe.models.search import Hypothesis
from steermoe.options import DecodeOptions
from steermoe.session import Event, Session, advance, load_llm, revise, with_defaults
from steermoe.text.languages import variety_of
from steermoe.transcripts.results import Segment, Update, join_texts

FIRST_PARTIAL = 0.55  # seconds into a turn, with the lead before its speech
PARTIAL_EVERY = 0.5  # seconds of audio; and at least twice the last one's delay, so that finals have room
PARTIAL_SECONDS = 5.0  # that are decoded again each time; the words before them stay as they are
LONGEST_EARLY = 7.0  # seconds; a longer turn ends at so short a pause that decoding it early gains nothing
BUSY = 1.0  # seconds of delay, from which no turn is decoded early: that work is lost if the speaker goes on


def warm_up(model: SteerMoE, options: DecodeOptions) -> None:
    """Load what these options need, so that the first turn does not wait for it."""
    load_llm(model, with_defaults(model, options))


class Live:
    """One conversation. `push` samples, and read `events`."""

    def __init__(
        self,
        model: SteerMoE,
        options: DecodeOptions,
        partials: bool = True,
        revisions: bool = True,
        endpointing: Endpointing = Endpointing(),  # noqa: B008
        before: Sequence[Neighbour] = (),
        after: "Live | None" = None,
    ) -> None:
        """`before` is what was said earlier. It takes up the clock and the count of turns `after` another one."""
        options = with_defaults(model, options)
        if options.speakers or options.turns:
            raise SteerMoEError("speakers and turns need the whole recording: use transcribe")
        if options.translate:
            raise SteerMoEError("live speech is not translated: use transcribe")
        revising = revisions and options.context == "both"
        options = replace(options, context="past") if options.context == "both" and not revising else options
        self.model, self._session = model, Session(model, options, before, revising)
        self._endpointer = Endpointer(model.encoder.window, endpointing, after.now if after else 0.0)
        self._languages, self._variety = heard_languages(model, options.language), variety_of(options.language)
        self._shows_partials = partials and "draft" in model.config.modes
        self.turn: int = after.turn if after else 0  # the number of the open turn, or of the next
        self._shown: dict[str, dict[str, Segment]] = {}  # the parts of each turn that may yet be revised, by id
        self._language: str | None = None  # of the last turn
        self._open = _OpenTurn()
        self._decoded: list[Event] = []  # early, of turns that have ended since
        self._pushed, self._delay = time.monotonic(), 0.0  # of the last samples; and from such to the last partial

    @property
    def now(self) -> float:
        """The seconds that have been pushed."""
        return self._endpointer.now

    @property
    def speaking_since(self) -> float | None:
        return None if (piece := self._endpointer.open_turn) is None else piece.start

    def push(self, samples: Waveform) -> list[Piece]:
        """The next samples: one channel of floats from -1 to 1, at 16 kHz. Returns the turns that they end."""
        samples = np.asarray(samples)
        if samples.ndim != 1 or samples.dtype.kind != "f" or not np.isfinite(samples).all():
            raise SteerMoEError("push takes one channel of finite floats, at 16 kHz")
        if self._session.closed:
            raise SteerMoEError("this session is closed; begin another with model.session()")
        self._pushed = time.monotonic()
        pieces = self._take(self._endpointer.push(samples.astype(np.float32)))
        if self._open.early and not self._open.early.is_of(self._endpointer.paused_turn):
            self._open.early = None
        return pieces

    def commit(self) -> list[Piece]:
        """End the open turn now, without waiting for a pause."""
        return self._take(self._endpointer.commit())

    def clear(self) -> None:
        """Drop the open turn."""
        self._endpointer.commit()
        self._open = _OpenTurn()

    def close(self) -> list[Piece]:
        """Nothing more will be pushed, so the last turns need not wait for later ones."""
        pieces = self.commit()
        self._session.close()
        return pieces

    def events(self) -> Iterator[Update]:
        """All that is new since the last call, the most urgent first."""
        for work in (finals, partials, revisions):
            yield from work([self])[0]

    @property
    def has_finals(self) -> bool:
        return self._session.has_work or bool(self._decoded)

    @property
    def has_partial(self) -> bool:
        since = self.speaking_since if self._shows_partials else None
        if since is None or self._open.early:
            return False
        is_ending = self._open.text and self._endpointer.is_silent  # so its final must not be held up
        return bool(self._paused_turn) or (not is_ending and self.now >= max(since + FIRST_PARTIAL, self._open.due))

    @property
    def has_revisions(self) -> bool:
        """They wait for a new turn's first words, unless that would let them pile up, and for one that is ending."""
        urgent = self._shows_partials and self.speaking_since is not None and not self._open.due
        return self._session.revisable > urgent and not self._open.early

    @property
    def _paused_turn(self) -> Piece | None:
        """If it can be decoded early."""
        piece = None if self.has_finals or self._delay > BUSY else self._endpointer.paused_turn
        return piece if piece and piece.end - piece.start <= LONGEST_EARLY else None

    def _turn(self, piece: Piece) -> Turn:
        return Turn(str(self.turn), piece.samples, self._languages, piece.start, id(self), variety=self._variety)

    def _take(self, pieces: list[Piece]) -> list[Piece]:
        for piece in pieces:
            if (early := self._open.early) and early.is_of(piece):
                self._session, self._decoded = early.session, early.events
            else:
                self._session.push([self._turn(piece)])
            self.turn, self._open = self.turn + 1, _OpenTurn()
        return pieces

    def _finals(self, events: Iterable[Event]) -> list[Update]:
        turns, self._decoded = _by_turn([*self._decoded, *events]), []
        for parts in turns.values():
            self._language = [*parts.values()][-1].language or self._language
        self._shown |= turns if self._session.revising else {}
        return [Update("final", int(turn), tuple(parts.values())) for turn, parts in turns.items()]

    def _revisions(self, events: Iterable[Event]) -> list[Update]:
        updates = []
        for turn, parts in _by_turn(events).items():
            shown = self._shown[turn]
            changed = any(part.text != shown[id].text for id, part in parts.items())
            shown |= parts
            updates += [Update("revised", int(turn), tuple(shown.values()))] * changed
            if [*shown][-1] in parts:
                del self._shown[turn]
        return updates

    def _stretches(self) -> list[Turn]:
        """What is unsettled of the open turn: in two, if its first part is to be settled now.

        A few words tell little of their language, so they get the last turn's, and never load a fallback.
        """
        piece, known = self._endpointer.open_turn, self.model.decoder.languages
        assert piece is not None
        languages = (self._language,) if self._language else self._languages or known
        languages = tuple(code for code in languages if code in known) or languages
        rest = piece.samples[self._open.settled :]
        long = len(rest) > PARTIAL_SECONDS * SAMPLE_RATE
        cuts = [int(moment * SAMPLE_RATE) for moment in quiet_moments(rest, PARTIAL_SECONDS / 4, 1)] if long else []
        return [Turn("", samples, languages) for samples in np.split(rest, cuts)]

    def _partial(self, found: list[tuple[Turn, str, str | None]]) -> list[Update]:
        own, (*settled, (_, text, language)) = self._open, found
        own.words += [(words, code) for _, words, code in settled]
        own.settled += sum(len(turn.samples) for turn, *_ in settled)
        return self._show([*own.words, (text, language)])

    def _early(self, early: "_Early") -> list[Update]:
        self._open.early = early
        return self._show([(e.segment.text, e.segment.language) for e in early.events if isinstance(e, Decoded)])

    def _show(self, words: list[tuple[str, str | None]]) -> list[Update]:
        own, text, self._delay = self._open, join_texts(words), time.monotonic() - self._pushed
        own.due = self.now + (max(PARTIAL_EVERY, 2 * self._delay) if text else self._delay)
        if text in ("", own.text):
            return []
        own.text = text
        return [Update("partial", self.turn, (Segment(self.speaking_since or 0.0, self.now, text, words[-1][1]),))]


@dataclass(frozen=True)
class _Early:
    """A turn that was decoded while its pause was still too short to end it, and the session after it."""

    piece: Piece
    session: Session
    events: list[Event]

    def is_of(self, piece: Piece | None) -> bool:
        return piece is not None and (piece.start, piece.end) == (self.piece.start, self.piece.end)


class _OpenTurn:
    def __init__(self) -> None:
        self.settled = 0  # samples
        self.words: list[tuple[str, str | None]] = []  # of those, with their languages
        self.text = ""  # of its last partial
        self.due = 0.0  # the time of its next
        self.early: _Early | None = None


def _by_turn(events: Iterable[Event]) -> dict[str, dict[str, Segment]]:
    """A turn that changes language has several parts, whose ids begin with its own."""
    turns: dict[str, dict[str, Segment]] = {}
    for event in events:
        if isinstance(event, Decoded):
            id = event.turn.item.turn.id
            turns.setdefault(id.partition("/")[0], {})[id] = event.segment
    return turns


def finals(streams: Sequence[Live]) -> list[list[Update]]:
    """The turns that have ended, by their own sound and the turns before them."""
    return [*map(Live._finals, streams, advance([live._session for live in streams]))]


def revisions(streams: Sequence[Live]) -> list[list[Update]]:
    """The turns whose words change now that their later neighbours are known."""
    due = [live for live in streams if live.has_revisions]
    found = dict(zip(due, revise([live._session for live in due]) if due else (), strict=True))
    return [live._revisions(found.get(live, ())) for live in streams]


def partials(streams: Sequence[Live]) -> list[list[Update]]:
    """The open turns so far: at a pause as their finals would be, and else decoded greedily."""
    model, due = streams[0].model, [live for live in streams if live.has_partial]
    paused = {live: piece for live in due if (piece := live._paused_turn)}
    stretches = {live: live._stretches() for live in due if live not in paused}
    turns = [turn for own in stretches.values() for turn in own]
    found = iter(in_batches(model, lambda batch: transcribe_alone(model, batch, beam=1), turns))
    updates = {live: live._partial([(turn, *_words(*next(found))) for turn in own]) for live, own in stretches.items()}
    forks = [live._session.fork() for live in paused]
    for fork, (live, piece) in zip(forks, paused.items(), strict=True):
        fork.push([live._turn(piece)])
    for (live, piece), fork, events in zip(paused.items(), forks, advance(forks) if forks else (), strict=True):
        updates[live] = live._early(_Early(piece, fork, events))
    return [updates.get(live, []) for live in streams]


def _words(language: str | None, hypotheses: Sequence[Hypothesis]) -> tuple[str, str | None]:
    return "" if hypotheses[0].runaway else hypotheses[0].text, language
