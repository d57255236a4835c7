"""One first pass, and as many second passes as there are parts to compare."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import torch
from torch import Tensor

from steermoe.decoding.neighbours import Placed
from steermoe.decoding.pipeline import place, second_pass, segments, settled, write
from steermoe.decoding.rescoring import Ballot, ballots
from steermoe.decoding.turns import map_heard
from steermoe.errors import SteerMoEError
from steermoe.manifest import Row, sessions
from steermoe.models.config import Evidence, ModelConfig
from steermoe.models.encoders.base import Encoded
from steermoe.models.llm.context import FUTURE_TURNS, PAST_TURNS, Context, Neighbour
from steermoe.models.network import Network
from steermoe.models.search import Hypothesis
from steermoe.options import DecodeOptions, Sides
from steermoe.progress import track
from steermoe.recordings import End, Reader, Recording, gather, transcript_of
from steermoe.text.restyle import is_bare, restyle
from steermoe.transcripts.results import Segment, Transcript, join_texts

MAIN, ALONE, ORACLE, FOREIGN = "as decoded", "no context", "oracle context", "another session's"
CONTEXTS = (ALONE, "past", "both", ORACLE, FOREIGN)


def reader_parts(config: ModelConfig) -> list[str]:
    """What the draft, the LLM and its audio tokens each add, all without context."""
    joint, writes = "joint" in config.modes, "llm" in config.modes
    able = {"draft": "draft" in config.modes, "draft + text": joint}
    able |= dict.fromkeys(["draft + audio", "draft + other audio"], joint and writes) | {"llm": writes}
    return [name for name in able if able[name]]


def part_name(config: ModelConfig) -> str:
    """The part that a model transcribes a lone turn with."""
    return f"draft + {config.joint.evidence}" if config.decode == "joint" else config.decode


@dataclass(frozen=True)
class _Read:
    segment: Segment
    ballots: dict[str, Ballot]
    context: str


@dataclass(frozen=True)
class Reading:
    """All that was made of one recording."""

    transcript: Transcript
    turns: list[_Read]

    @property
    def context(self) -> str:
        """The words that it was given."""
        return " ".join(turn.context for turn in self.turns).strip()

    def text(self, part: str, weight: float | None = None) -> str:
        """Optionally with another `weight` for the LLM's score, up to the one that it was read with."""
        own = (
            turn.ballots[part] if weight is None else replace(turn.ballots[part], weight=weight) for turn in self.turns
        )
        return join_texts(
            (ballot.best.text, turn.segment.language) for ballot, turn in zip(own, self.turns, strict=True)
        )


@dataclass
class _Parts:
    """Each part as a function from turns to their ballots. References reach the oracle alone."""

    network: Network
    options: DecodeOptions
    references: Mapping[str, str]
    named: set[Hashable]  # the sessions of the rows
    earlier: deque[tuple[Hashable, Context]] = field(default_factory=lambda: deque(maxlen=256))  # by session
    spare: list[Tensor | None] = field(default_factory=list)  # the last audio, so that a lone clip too gets another's

    def read(self, part: str, placed: Sequence[Placed]) -> list[Ballot]:
        sides = self.options.context or "none"
        ways: dict[str, Callable[[], list[Ballot]]] = {
            MAIN: lambda: self._with(placed, sides),
            ALONE: lambda: self._with(placed, "none"),
            "past": lambda: self._with(placed, "past"),
            "both": lambda: self._with(placed, "both"),
            ORACLE: lambda: self._with([*map(self._oracle, placed)], "past" if sides == "past" else "both"),
            FOREIGN: lambda: self._with([*map(self._foreign, placed)], "past" if sides == "past" else "both"),
            "draft": lambda: [Ballot(beam[:1]) for beam in self._drafts(placed)],
            "draft + text": lambda: self._joint(placed, "text", [None] * len(placed)),
            "draft + audio": lambda: self._joint(placed, "audio", [item.heard.audio for item in placed]),
            "draft + other audio": lambda: self._joint(placed, "audio", self._others(placed)),
            "llm": lambda: self._written(placed),
        }
        return ways[part]()

    def _with(self, placed: Sequence[Placed], sides: Sides) -> list[Ballot]:
        within = [replace(item, context=item.context.within(sides)) for item in placed]
        return second_pass(self.network, within, self.options)

    def _oracle(self, item: Placed) -> Placed:
        def true(turn: Neighbour) -> Neighbour:
            text = self.references.get(turn.id or "", turn.text)
            styled = restyle(text, turn.text, item.heard.language) if is_bare(text) and not is_bare(turn.text) else text
            return replace(turn, text=styled, confidence=1.0)

        past, future = (tuple(map(true, side)) for side in (item.context.past, item.context.future))
        return replace(item, context=replace(item.context, past=past, future=future))

    def _foreign(self, item: Placed) -> Placed:
        others = [context for session, context in self.earlier if session != item.heard.turn.session]
        self.remember(item)
        theirs = (
            others[len(item.heard.turn.samples) % len(others)]
            if others and item.heard.turn.session in self.named
            else Context()
        )
        return replace(item, context=replace(item.context, past=theirs.past, future=theirs.future))

    def remember(self, item: Placed) -> None:
        """Keep a few contexts of each session that has a name."""
        own = item.heard.turn.session
        if own in self.named and item.context.turns and sum(session == own for session, _ in self.earlier) < 16:
            self.earlier.append((own, item.context))

    def _drafts(self, placed: Sequence[Placed]) -> list[list[Hypothesis]]:
        heard = [item.heard for item in placed]
        if self.options.decode != "llm":
            return [found.beam for found in heard]

        def draft(batch: list[int]) -> list[list[Hypothesis]]:
            encoded, languages = (
                Encoded.join([heard[i].encoded for i in batch]),
                [heard[i].turn.languages for i in batch],
            )
            return [found.hypotheses for found in self.network.head.draft(encoded, languages, self.options.beam)]

        return map_heard(self.network, draft, heard)

    def _joint(self, placed: Sequence[Placed], evidence: Evidence, audio: Sequence[Tensor | None]) -> list[Ballot]:
        alone = [replace(item, context=Context()) for item in placed]
        return ballots(self.network, alone, self._drafts(placed), audio, getattr(self.network.config.joint, evidence))

    def _others(self, placed: Sequence[Placed]) -> list[Tensor | None]:
        audio = [item.heard.audio for item in placed]
        shifted, self.spare = [*(self.spare or audio)[-1:], *audio][: len(audio)], audio[-1:] or self.spare
        return shifted

    def _written(self, placed: Sequence[Placed]) -> list[Ballot]:
        if self.options.decode == "llm":
            return [Ballot(item.heard.beam) for item in placed]
        prompts = [self.network.transcription(item.heard.audio, Context(), None) for item in placed]
        return [
            Ballot([found]) for found in write(self.network, [i.heard.turn for i in placed], prompts, self.options.beam)
        ]


def read_parts(
    network: Network, rows: Sequence[Row], options: DecodeOptions, parts: Sequence[str] = ()
) -> list[Reading | SteerMoEError]:
    """For each row. `options` are settled. Ranks share the work by whole sessions."""
    looks_around = any(part in CONTEXTS[1:] for part in parts) and (options.context == "none" or "both" in parts)
    widest = replace(options, context="both") if looks_around else options
    reader, groups = Reader(network, widest, rehear=True), sessions(rows)
    references = {row.id: row.text for row in rows if row.text is not None}
    references |= {turn.audio: turn.text for row in rows for turn in row.listed if turn.audio and turn.text}
    ways = _Parts(network, options, references, {row.session for row in rows if row.session})

    def placed(indices: Sequence[int]) -> Iterator[list[Placed | End]]:
        return place(network, reader.stream([Recording(rows[index]) for index in indices]), widest)

    @torch.inference_mode()
    def read(ready: list[Placed | End]) -> list[_Read | End]:
        turns = [item for item in ready if isinstance(item, Placed)]
        alone = options.context == "none" or not any(item.context.turns for item in turns)
        same = {options.context, ALONE if alone else MAIN}
        found = {part: ways.read(part, turns) for part in [MAIN, *parts] if part == MAIN or part not in same}
        found |= {part: found[MAIN] for part in parts if part in same}
        made = segments(network, turns, found[MAIN], options)
        given = (" ".join(n.text for n in item.context.within(options.context or "none").turns) for item in turns)
        results = map(
            _Read, made, (dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)), given
        )
        return [next(results) if isinstance(item, Placed) else item for item in ready]

    def work(own: Sequence[list[int]]) -> Iterator[list[Reading | SteerMoEError]]:
        if FOREIGN in parts and len(groups) > 1:  # the first session has no earlier one to borrow from
            for item in (item for ready in placed(groups[-1][: PAST_TURNS + FUTURE_TURNS + 2]) for item in ready):
                if isinstance(item, Placed):
                    ways.remember(item)
        indices = [index for group in own for index in group]
        ends = gather(item for ready in map(read, placed(indices)) for item in ready)
        readings = (
            end.error or Reading(transcript_of(end.id, [t.segment for t in turns]), turns) for end, turns in ends
        )
        counted = track(readings, "Transcribing", len(indices))
        return (list(islice(counted, len(group))) for group in own)

    results = zip(groups, network.placement.ranks.map(work, groups), strict=True)
    by_index = {index: found for group, own in results for index, found in zip(group, own, strict=True)}
    return [by_index[index] for index in range(len(rows))]


def read_by_default(network: Network, rows: Sequence[Row], parts: Sequence[str] = ()) -> dict[str, Reading]:
    """With the model's own options: by id, for each row that can be read."""
    found = zip(rows, read_parts(network, rows, settled(network, DecodeOptions()), parts), strict=True)
    return {row.id: reading for row, reading in found if isinstance(reading, Reading)}
