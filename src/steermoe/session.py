"""The one driver of both passes, for files, manifests, requests, live audio and evaluation.

Audio or turns are pushed in, and events come out in the same order. A turn takes three steps:

1. `identify` runs the lower encoder layers and scores the turn's languages.
2. `first_pass` chooses its language by those scores and its neighbours', and searches for its N-best list.
3. `second_pass` rescores that list with its neighbours' words, and so chooses its transcript.

Between two steps a turn waits in a `Window` until its later neighbours have caught up. Live audio cannot wait. There
a turn takes the steps with its earlier neighbours alone, and `revise` repeats the last two once the later ones come.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

import torch

from steermoe.decoding.first_pass import FirstPass, first_pass, reconsider, transcribe_listed
from steermoe.decoding.identification import Identified, identify
from steermoe.decoding.neighbours import InContext, Window
from steermoe.decoding.rescoring import TurnInContext, second_pass
from steermoe.decoding.segments import Decoded, finalize
from steermoe.decoding.translation import check_translates
from steermoe.decoding.turns import End, Turn, read_ahead
from steermoe.errors import SteerMoEError
from steermoe.models.llm.context import Neighbour
from steermoe.models.model import SteerMoE
from steermoe.options import DecodeOptions
from steermoe.runtime.batching import map_grouped
from steermoe.transcripts.results import Segment

T = TypeVar("T")
R = TypeVar("R")


Event = Decoded | End


def with_defaults(model: SteerMoE, options: DecodeOptions) -> DecodeOptions:
    """With the model's own choice of `decode` and `context` where the caller made none."""
    config = model.config
    mode = options.decode or config.decode
    if mode not in config.modes:
        rate = config.error_rates.get(mode)
        why = f"was not trained for {mode}" if rate is None else f"made {rate:.0%} errors with {mode} in validation"
        raise SteerMoEError(f"this model {why}: decode with {' or '.join(config.modes)}")
    if options.translate:
        check_translates(model)
    reads = mode != "llm" or "context" in config.skills or config.architecture.is_cascade
    return replace(options, decode=mode, context=options.context or (config.context if reads else "none"))


def load_llm(model: SteerMoE, options: DecodeOptions) -> None:
    """Now, if these options will need it."""
    if options.decode == "llm" or (options.decode == "joint" and model.config.rescorer.weights.needs_llm):
        model.fast_llm  # noqa: B018


class Session:
    """Turns with one set of options. Adjacent ones that share a `Turn.session` are each other's context."""

    def __init__(
        self, model: SteerMoE, options: DecodeOptions, before: Sequence[Neighbour] = (), revising: bool = False
    ) -> None:
        """`before` is what was said before the first turn. If it is `revising`, no turn waits for later ones."""
        self.model, self.options, self.revising = model, with_defaults(model, options), revising
        self.closed = False
        sides = "past" if revising else self.options.context or "none"
        self._identified: Window[Identified] = Window(sides)
        self._searched: Window[FirstPass] = Window(sides, options.keywords, before)
        self._shown: Window[FirstPass] = Window("both", options.keywords, before)
        # What waits for each step. A step that fails leaves its queue as it was, so it can be tried again.
        self._to_identify: list[Turn | End] = []
        self._to_search: list[InContext[Identified] | End] = []
        self._to_rescore: list[TurnInContext | End] = []
        self._to_revise: list[TurnInContext | End] = []

    def push(self, items: Iterable[Turn | End]) -> None:
        self._to_identify += items

    def close(self) -> None:
        """Nothing more will be pushed, so the last turns need not wait for later ones."""
        self.closed = True

    def fork(self) -> Self:
        """One that goes on from here, and leaves this one as it is."""
        own = copy.copy(self)
        vars(own).update({name: part.copy() for name, part in vars(self).items() if isinstance(part, list | Window)})
        return own

    def events(self) -> list[Event]:
        """Decode as far as is possible now. Each event comes once."""
        return advance([self])[0]

    @property
    def has_work(self) -> bool:
        return bool(self._to_identify) or self.closed

    @property
    def revisable(self) -> int:
        """The turns that wait for `revise`."""
        return len(self._to_revise)

    def _take_identified(self, results: Iterable[list[Identified] | End]) -> None:
        items: Iterable[Identified | End] = (p for own in results for p in ([own] if isinstance(own, End) else own))
        self._to_search += self._slide(self._identified, items)

    def _take_searched(self, results: Sequence[FirstPass | End]) -> None:
        self._to_rescore += self._slide(self._searched, results)
        self._to_revise += self._slide(self._shown, results) if self.revising else []

    def _slide(self, window: Window[Any], items: Iterable[Any]) -> list[Any]:
        return [ready for item in items for ready in window.add(item)] + (window.flush() if self.closed else [])


@torch.inference_mode()
def advance(sessions: Sequence[Session]) -> list[list[Event]]:
    """Each session's new events. They have one model, decode mode and beam, and their turns share batches."""
    model, options = sessions[0].model, sessions[0].options

    def identified(turns: list[Turn]) -> list[list[Identified]]:
        if len(turns) > 1:
            load_llm(model, options)  # loading takes memory for a moment, which would come on top of the batches'
        return identify(model, transcribe_listed(model, turns, options))

    def searched(turns: list[InContext[Identified]]) -> list[FirstPass]:
        return first_pass(model, turns, options)

    def rescored(turns: list[TurnInContext]) -> list[Decoded]:
        owners = [own for own in sessions for item in own._to_rescore if not isinstance(item, End)]
        # The LLM's choice among hypotheses is left to the revision, where there is one.
        hurried = replace(options, decode="draft") if options.decode == "joint" else options
        ways = [hurried if own.revising else options for own in owners]
        lists = map_grouped(lambda way, own: second_pass(own, way), turns, ways)
        return finalize(turns, lists, [own.options for own in owners])

    with model.lock:
        for session, parts in zip(sessions, _step(identified, [own._to_identify for own in sessions]), strict=True):
            session._take_identified(parts)
        for session, passes in zip(sessions, _step(searched, [own._to_search for own in sessions]), strict=True):
            session._take_searched(passes)
        return _step(rescored, [own._to_rescore for own in sessions])


@torch.inference_mode()
def revise(sessions: Sequence[Session]) -> list[list[Event]]:
    """For `revising` sessions, as `advance`: the turns whose later neighbours have come, decoded with those too."""
    model, options = sessions[0].model, sessions[0].options

    def revised(turns: list[TurnInContext]) -> list[Decoded]:
        turns = reconsider(model, turns, options)
        return finalize(turns, second_pass(turns, options), [own.options for own in sessions for _ in own._to_revise])

    with model.lock:
        return _step(revised, [own._to_revise for own in sessions])


def _step(work: Callable[[list[T]], Sequence[R]], queues: Sequence[list[T | End]]) -> list[list[R | End]]:
    """Empty the queues through one call of `work`. The ends of recordings keep their places."""
    results = iter(work([item for queue in queues for item in queue if not isinstance(item, End)]))
    done = [[item if isinstance(item, End) else next(results) for item in queue] for queue in queues]
    for queue in queues:
        queue.clear()
    return done


def decode(model: SteerMoE, items: Iterable[Turn | End], options: DecodeOptions) -> Iterator[list[Event]]:
    """A whole stream through one session, a few batches at a time."""
    session = Session(model, options)
    for read in read_ahead(model, items):
        session.push(read)
        yield session.events()
    session.close()
    yield session.events()


def recognize(model: SteerMoE, items: Iterable[Turn | End], options: DecodeOptions) -> Iterator[Segment | End]:
    """Each turn's segments, once, final and in order."""
    for events in decode(model, items, options):
        yield from (event if isinstance(event, End) else event.segment for event in events)
