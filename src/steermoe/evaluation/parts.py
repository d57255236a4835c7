"""One session, and as many more second passes as there are parts to compare."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice, repeat

import torch
from torch import Tensor

from steermoe.decoding.first_pass import search
from steermoe.decoding.hearing import hear
from steermoe.decoding.languages import choose_languages
from steermoe.decoding.nbest import NBest
from steermoe.decoding.neighbours import InContext
from steermoe.decoding.rescoring import TurnInContext, second_pass
from steermoe.decoding.segments import Decoded, finalize
from steermoe.decoding.turns import End
from steermoe.errors import SteerMoEError
from steermoe.evaluation.scoring import count_errors
from steermoe.manifest import Row, sessions
from steermoe.models.config import Evidence, ModelConfig, Weights
from steermoe.models.llm.context import FUTURE_TURNS, PAST_TURNS, Context, Neighbour
from steermoe.models.model import SteerMoE
from steermoe.options import Decode, DecodeOptions, Sides
from steermoe.progress import track
from steermoe.recordings import Reader, Recording, gather, transcript_of
from steermoe.session import Event, decode, with_defaults
from steermoe.text.restyle import is_bare, restyle
from steermoe.transcripts.results import Segment, Transcript, join_texts

MAIN, ALONE, ORACLE, FOREIGN = "as decoded", "no context", "oracle context", "another session's"
BEST = "best of the N-best"
CONTEXTS = (ALONE, "past", "both", ORACLE, FOREIGN)


def reader_parts(config: ModelConfig) -> list[str]:
    """What the draft, the LLM and its audio tokens each add, all without context."""
    joint, writes = "joint" in config.modes, "llm" in config.modes
    able = {"draft": "draft" in config.modes, "draft + text": joint}
    able |= dict.fromkeys(["draft + audio", "draft + other audio"], joint and "write" in config.skills)
    able |= {"llm": writes, "llm + other audio": writes and config.architecture.is_cascade}
    return [name for name in able if able[name]]


def part_name(config: ModelConfig) -> str:
    """The part that a model transcribes a lone turn with."""
    return f"draft + {config.rescorer.evidence}" if config.decode == "joint" else config.decode


@dataclass(frozen=True)
class ReadTurn:
    segment: Segment
    lists: dict[str, NBest]  # by part
    context: str  # the neighbours' words
    by_fallback: bool


@dataclass(frozen=True)
class Reading:
    """All that was made of one recording."""

    transcript: Transcript
    turns: list[ReadTurn]

    @property
    def context(self) -> str:
        """The words that it was given."""
        return " ".join(turn.context for turn in self.turns).strip()

    def text(self, part: str, weights: Weights | None = None) -> str:
        """Optionally ranked by other `weights`."""
        lists = (turn.lists[part] for turn in self.turns)
        return self.joined([(nbest.ranked(weights) if weights else nbest).best.text for nbest in lists])

    def joined(self, texts: Sequence[str]) -> str:
        """One text for each turn, as a transcript."""
        return join_texts(zip(texts, (turn.segment.language for turn in self.turns), strict=True))

    def best_possible(self, row: Row) -> str:
        """With the draft's hypothesis for each turn in turn that makes the fewest errors: what no rescorer can beat."""
        texts = [turn.lists["draft"].best.text for turn in self.turns]
        for index, turn in enumerate(self.turns):
            tries = ([*texts[:index], found.text, *texts[index + 1 :]] for found in turn.lists["draft"].hypotheses)
            texts = min(tries, key=lambda own: count_errors(row.text or "", self.joined(own), row.language)[0])
        return self.joined(texts)


@dataclass
class _Parts:
    """Each part as a function of the turns that the session gave. References reach the oracle alone."""

    model: SteerMoE
    options: DecodeOptions
    references: Mapping[str, str]
    named: set[Hashable]  # the sessions of the rows
    earlier: deque[tuple[Hashable, Context]] = field(default_factory=lambda: deque(maxlen=256))  # by session
    spare: list[Tensor] = field(default_factory=list)  # the last frames, so that a lone clip too gets another's

    def read(self, part: str, turns: Sequence[TurnInContext], alone: Callable[[], list[TurnInContext]]) -> list[NBest]:
        """`alone` gives the same turns without their neighbours."""
        sides: Sides = "past" if self.options.context == "past" else "both"
        ways: dict[str, Callable[[], list[NBest]]] = {
            ALONE: lambda: second_pass(alone(), self.options),
            "past": lambda: second_pass(self.narrowed(turns, "past"), self.options),
            ORACLE: lambda: second_pass(self.narrowed([*map(self._oracle, turns)], sides), self.options),
            FOREIGN: lambda: second_pass(self.narrowed([*map(self._foreign, turns)], sides), self.options),
            "draft": lambda: [turn.item.nbest for turn in self._by("draft", alone())],
            "draft + text": lambda: self._joint(alone(), "text"),
            "draft + audio": lambda: self._joint(alone(), "audio"),
            "draft + other audio": lambda: self._joint(self._with_other_audio(alone()), "audio"),
            "llm": lambda: self._written(self._by("llm", alone())),
            "llm + other audio": lambda: self._written(self._with_other_audio(alone())),
        }
        return ways[part]()

    def narrowed(self, turns: Sequence[TurnInContext], sides: Sides) -> list[TurnInContext]:
        """With the neighbours of these sides alone. A turn whose language then changes is searched again."""
        sources = [InContext(turn.item.source.item, turn.item.source.context.on(sides)) for turn in turns]
        choices = choose_languages(self.model, sources)
        changed = [index for index, turn in enumerate(turns) if choices[index].language != turn.item.language]
        again = search([sources[index] for index in changed], [choices[index] for index in changed], self.options)
        passes = dict(zip(changed, again, strict=True))
        return [InContext(passes.get(index, turn.item), turn.context.on(sides)) for index, turn in enumerate(turns)]

    def _oracle(self, turn: TurnInContext) -> TurnInContext:
        def true(other: Neighbour) -> Neighbour:
            text = self.references.get(other.id or "", other.text)
            bare = is_bare(text) and not is_bare(other.text)
            return replace(other, text=restyle(text, other.text, turn.item.language) if bare else text, names=None)

        past, future = (tuple(map(true, side)) for side in (turn.context.past, turn.context.future))
        return InContext(turn.item, replace(turn.context, past=past, future=future))

    def _foreign(self, turn: TurnInContext) -> TurnInContext:
        own = turn.item.turn
        others = [context for session, context in self.earlier if session != own.session]
        self.remember(turn)
        theirs = others[len(own.samples) % len(others)] if others and own.session in self.named else Context()
        context = replace(turn.context, earlier=theirs.earlier, past=theirs.past, future=theirs.future)
        return InContext(replace(turn.item, source=InContext(turn.item.source.item, context)), context)

    def remember(self, turn: TurnInContext) -> None:
        """Keep a few contexts of each session that has a name."""
        own = turn.item.turn.session
        if own in self.named and turn.context.turns and sum(session == own for session, _ in self.earlier) < 16:
            self.earlier.append((own, turn.context))

    def _by(self, mode: Decode, turns: Sequence[TurnInContext]) -> Sequence[TurnInContext]:
        """With the first pass of the decoder or of the LLM, whichever `mode` begins with."""
        if (mode == "llm") == (self.options.decode == "llm") or self.model.config.architecture.is_cascade:
            return turns
        sources = [InContext(turn.item.source.item, Context()) for turn in turns]
        passes = search(sources, choose_languages(self.model, sources), replace(self.options, decode=mode))
        return [*map(InContext, passes, repeat(Context()))]

    def _joint(self, turns: Sequence[TurnInContext], evidence: Evidence) -> list[NBest]:
        bare = [InContext(turn.item, Context()) for turn in self._by("joint", turns)]
        return second_pass(bare, replace(self.options, decode="joint"), evidence)

    def _written(self, turns: Sequence[TurnInContext]) -> list[NBest]:
        return second_pass([InContext(turn.item, Context()) for turn in turns], replace(self.options, decode="llm"))

    def _with_other_audio(self, turns: Sequence[TurnInContext]) -> list[TurnInContext]:
        """Each turn with the frames of the one before it. Aligned tokens keep the words of their own first pass."""
        turns = list(self._by("joint", turns))
        passes = {i: turn.item for i, turn in enumerate(turns) if turn.item.model is self.model}
        heard = hear(list(passes.values()), [first.nbest.best.text for first in passes.values()])
        for (index, first), own in zip(passes.items(), heard, strict=True):
            if len(own.frames):
                other = self.spare.pop() if self.spare else next(h.frames for h in heard[::-1] if len(h.frames))
                self.spare.append(own.frames)
                if self.model.config.architecture.is_cascade:
                    other = other[torch.arange(len(own.frames)) % len(other)]
                (audio,) = self.model.projector.project([replace(own, frames=other)])
                turns[index] = InContext(replace(first, audio=audio), turns[index].context)
        return turns

    @torch.inference_mode()
    def read_all(self, events: list[Event], sides: Sides, parts: Sequence[str]) -> list[ReadTurn | End]:
        """From the `events` of a session that read the neighbours on these `sides`."""
        given = main = [event for event in events if isinstance(event, Decoded)]
        turns, asked = [event.turn for event in given], self.options.context or "none"
        with self.model.lock:
            if asked != sides:
                own = self.narrowed(turns, asked)
                main = finalize(own, second_pass(own, self.options), [self.options] * len(own))
            found: dict[str, list[NBest]] = {sides: [event.nbest for event in given]}
            found[MAIN] = found[asked] = [event.nbest for event in main]
            if asked == "none" or not any(turn.context.turns for turn in turns):
                found[ALONE] = found[MAIN]
            alone = cache(lambda: self.narrowed(turns, "none"))
            found |= {part: self.read(part, turns, alone) for part in parts if part not in found}
        results = (
            ReadTurn(
                event.segment,
                {part: found[part][index] for part in [MAIN, *parts]},
                " ".join(neighbour.text for neighbour in event.turn.context.readable().turns),
                event.turn.item.model is not self.model,
            )
            for index, event in enumerate(main)
        )
        return [event if isinstance(event, End) else next(results) for event in events]


def read_parts(
    model: SteerMoE, rows: Sequence[Row], options: DecodeOptions, parts: Sequence[str] = ()
) -> list[Reading | SteerMoEError]:
    """For each row. Ranks share the work by whole sessions."""
    options = with_defaults(model, options)
    looks_around = any(part in CONTEXTS[1:] for part in parts) and (options.context == "none" or "both" in parts)
    widest = replace(options, context="both") if looks_around else options
    reader, groups = Reader(model, widest, rehear=True), sessions(rows)
    references = {row.id: row.text for row in rows if row.text is not None}
    references |= {turn.audio: turn.text for row in rows for turn in row.listed if turn.audio and turn.text}
    ways = _Parts(model, options, references, {row.session for row in rows if row.session})

    def events(indices: Sequence[int]) -> Iterator[list[Event]]:
        return decode(model, reader.stream([Recording(rows[index]) for index in indices]), widest)

    def work(own: Sequence[list[int]]) -> Iterator[list[Reading | SteerMoEError]]:
        if FOREIGN in parts and len(groups) > 1:  # the first session has no earlier one to borrow from
            for event in (event for some in events(groups[-1][: PAST_TURNS + FUTURE_TURNS + 2]) for event in some):
                if isinstance(event, Decoded):
                    ways.remember(event.turn)
        indices = [index for group in own for index in group]
        ends = gather(item for some in events(indices) for item in ways.read_all(some, widest.context or "none", parts))
        readings = (end.error or Reading(transcript_of(end, [t.segment for t in turns]), turns) for end, turns in ends)
        counted = track(readings, "Transcribing", len(indices))
        return (list(islice(counted, len(group))) for group in own)

    results = zip(groups, model.placement.ranks.map(work, groups), strict=True)
    by_index = {index: found for group, own in results for index, found in zip(group, own, strict=True)}
    return [by_index[index] for index in range(len(rows))]


def read_by_default(
    model: SteerMoE, rows: Sequence[Row], parts: Sequence[str] = (), keywords: Sequence[str] = ()
) -> dict[str, Reading]:
    """With the model's own options: by id, for each row that can be read."""
    found = zip(rows, read_parts(model, rows, DecodeOptions(keywords=keywords), parts), strict=True)
    return {row.id: reading for row, reading in found if isinstance(reading, Reading)}
