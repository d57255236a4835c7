"""The one batched beam search, for the head and the LLM alike. A beam of 1 is greedy."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

# Scripts that tokenizers spell byte by byte, such as Telugu, come to about 35 tokens a second.
TOKENS_PER_SECOND = 40
SPARE_TOKENS = 16
# A token is stale when the PHRASE tokens up to it come for the fourth time; "no no no" has none. A loop
# need not repeat exactly, or the beam would find the variations that slip through.
PHRASE = 8
STALE_TOKENS, RECENT_TOKENS = 24, 32
RUNAWAY_COST = math.log(1e-3)  # stands in for the end token that a runaway never reached


@dataclass(frozen=True)
class Hypothesis:
    text: str
    logprob: float
    length: int  # in tokens, with the end token
    runaway: bool = False  # it looped, or used up its tokens, and was stopped

    @property
    def score(self) -> float:
        return self.logprob / self.length


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    random: torch.Generator | None = None

    def perturb(self, logits: Tensor) -> Tensor:
        """With Gumbel noise added, the greedy choice is a sample."""
        if not self.temperature:
            return logits
        return logits - self.temperature * torch.empty(logits.shape).exponential_(generator=self.random).log().to(
            logits
        )


class Step(Protocol):
    def __call__(self, clips: Tensor, parents: Tensor, tokens: Tensor) -> Tensor:
        """Keep `clips` (n,) and rows `parents` (n * beam,) of the last step, and append `tokens`.

        Returns the next token's log-probabilities: (n * beam, vocabulary).
        """


@dataclass(frozen=True)
class _Path:
    symbols: str = ""  # a character for each token, because strings are quick to search
    totals: tuple[float, ...] = (0.0,)  # the log-probability of each prefix
    stale: tuple[int, ...] = ()  # for each recent token: if it is stale, where its phrase first came again; else 0
    row: int = 0  # of its parent in the last step

    def then(self, token: int, total: float, row: int) -> "_Path":
        symbols = self.symbols + chr(token)
        phrase = symbols[-PHRASE:]
        second = symbols.find(phrase, symbols.find(phrase) + 1)
        third = symbols.find(phrase, second + 1)
        stale = second if 0 < second < third < len(symbols) - PHRASE else 0
        return _Path(symbols, (*self.totals, total), (*self.stale, stale)[-RECENT_TOKENS:], row)

    @property
    def loop_start(self) -> int | None:
        """If it ends in a loop, where the second round begins."""
        return min(filter(None, self.stale)) if len(self.stale) - self.stale.count(0) >= STALE_TOKENS else None


def token_budget(seconds: float) -> int:
    return SPARE_TOKENS + math.ceil(TOKENS_PER_SECOND * seconds)


class Beam:
    """The search of one clip, which no other clip in the batch can affect."""

    def __init__(
        self, size: int, budget: int, stops: Collection[int], spell: Callable[[Sequence[int]], str], guard: bool
    ) -> None:
        self.size, self.budget, self.stops, self.spell, self.guard = size, budget, stops, spell, guard
        self.paths = [_Path()]
        self.finished: list[Hypothesis] = []

    def extend(self, totals: list[float], rows: list[int], tokens: list[int]) -> None:
        """Take the best continuations, given best first."""
        parents, self.paths, taken = self.paths, [], 0
        for total, row, token in zip(totals, rows, tokens, strict=True):
            if taken == self.size or total == -math.inf:
                break
            parent = parents[row]
            if token in self.stops:
                self._finish(parent.symbols, total, runaway=False)
                taken += self.size == 1  # greedy ends with its first end token
                continue
            taken += 1
            path = parent.then(token, total, row)
            end = path.loop_start if self.guard else None
            if end is None and len(path.symbols) < self.budget:
                self.paths.append(path)
            else:
                end = end or len(path.symbols)
                self._finish(path.symbols[:end], path.totals[end] + RUNAWAY_COST, runaway=True)

    def _finish(self, symbols: str, logprob: float, runaway: bool) -> None:
        self.finished.append(Hypothesis(self.spell([*map(ord, symbols)]), logprob, len(symbols) + 1, runaway))
        self.finished.sort(key=lambda hypothesis: -hypothesis.score)

    @property
    def text(self) -> str:
        """The best so far."""
        return self.finished[0].text if self.done else self.spell([*map(ord, self.paths[0].symbols)])

    @property
    def done(self) -> bool:
        if not self.paths:
            return True
        leader = self.paths[0]
        return len(self.finished) >= self.size and leader.totals[-1] / len(leader.symbols) <= self.finished[0].score


def searching(
    first: Tensor,
    step: Step,
    budgets: Sequence[int],
    beam: int,
    stops: Collection[int],
    spell: Callable[[Sequence[int]], str],
    stop_loops: bool = True,
) -> Iterator[list[Beam]]:
    """Each clip's search, after every token. `first` is (clips, vocabulary).

    A clip leaves the batch as soon as it is done.
    """
    beams = [Beam(beam, budget, stops, spell, stop_loops) for budget in budgets]
    active, logprobs, vocabulary = beams, first, first.shape[1]
    totals = first.new_zeros(len(beams), 1)
    while True:
        width = totals.shape[1]
        candidates = (totals[..., None] + logprobs.view(len(active), width, -1)).flatten(1)
        best, index = candidates.topk(min(beam * (1 + len(stops)), candidates.shape[1]))
        choices = zip(best.tolist(), (index // vocabulary).tolist(), (index % vocabulary).tolist(), strict=True)
        for state, choice in zip(active, choices, strict=True):
            state.extend(*choice)
        kept = [clip for clip, state in enumerate(active) if not state.done]
        yield beams
        if not kept:
            return
        active = [active[clip] for clip in kept]
        # A beam that has lost paths to loops is filled up with rows that cannot win.
        rows = [
            (clip * width + path.row, ord(path.symbols[-1]), path.totals[-1] if slot < len(state.paths) else -math.inf)
            for clip, state in zip(kept, active, strict=True)
            for slot, path in enumerate((state.paths * beam)[:beam])
        ]
        parents, tokens, scores = (torch.tensor(column, device=first.device) for column in zip(*rows, strict=True))
        totals = scores.view(-1, beam)
        logprobs = step(torch.tensor(kept, device=first.device), parents, tokens)


def finish(steps: Iterable[list[Beam]]) -> list[list[Hypothesis]]:
    """Search to the end: each clip's hypotheses, best mean log-probability first."""
    *_, beams = steps
    return [beam.finished for beam in beams]
