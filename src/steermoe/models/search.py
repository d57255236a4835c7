"""The batched beam search for decoders that write token by token: Whisper's and the LLM. A beam of 1 is greedy."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from steermoe.models.prefix_tree import UNBIASED, Match

# Scripts that tokenizers spell byte by byte, such as Telugu, come to about 35 tokens a second.
TOKENS_PER_SECOND = 40
SPARE_TOKENS = 16
# Loops. A token is stale if it ends a run of PHRASE tokens that has come three times before, so "no no no" has none.
# A hypothesis loops if STALE_TOKENS of its last RECENT_TOKENS are stale: a beam would vary its way past an exact test.
PHRASE = 8
STALE_TOKENS, RECENT_TOKENS = 24, 32
RUNAWAY_COST = math.log(1e-3)  # stands in for the end token that a runaway never reached
PRUNING = 12.0  # nats behind a frame's best token, past which CTC and transducer searches do not try a token


@dataclass(frozen=True)
class Hypothesis:
    text: str
    logprob: float
    length: int  # in tokens, with the end token
    runaway: bool = False  # it looped, or used up its tokens, and was stopped
    per_token: bool = True  # its search ranks by mean log-probability; CTC ranks by the sum

    @property
    def mean_logprob(self) -> float:
        return self.logprob / self.length

    @property
    def confidence(self) -> float:
        return min(1.0, math.exp(self.mean_logprob))

    def score_against(self, best: "Hypothesis") -> float:
        """In nats, how much better than `best` it is by the measure that its search ranks by."""
        return self.logprob * (best.length / self.length if self.per_token else 1) - best.logprob


@dataclass(frozen=True)
class Forced:
    """Predictions under teacher forcing, at the target positions of a whole batch."""

    logits: Tensor  # (targets, vocabulary)
    targets: Tensor  # (targets,)
    rows: Tensor  # (targets,) the text that each belongs to
    hidden: Tensor  # (targets, width) before the output layer


def continuations(logprobs: Tensor, count: int, matches: Sequence[Match]) -> list[dict[int, float]]:
    """For each row of (rows, vocabulary), the tokens worth trying: its `count` likeliest, and those of its phrases."""
    top = logprobs.topk(min(count, logprobs.shape[1]))
    rows = [dict(zip(*row, strict=True)) for row in zip(top.indices.tolist(), top.values.tolist(), strict=True)]
    if places := [(row, token) for row, match in enumerate(matches) for token in match.next_tokens]:
        indices = torch.tensor(places, device=logprobs.device)
        for (row, token), logprob in zip(places, logprobs[indices[:, 0], indices[:, 1]].tolist(), strict=True):
            rows[row][token] = logprob
    return rows


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    random: torch.Generator | None = None
    top_p: float = 1.0  # it draws from the likeliest tokens that have this much probability together

    def perturb(self, logits: Tensor) -> Tensor:
        """With Gumbel noise added, the greedy choice is a sample."""
        if not self.temperature:
            return logits
        if self.top_p < 1:
            chances, order = (logits / self.temperature).softmax(-1).sort(descending=True)
            beyond = chances.cumsum(-1) - chances > self.top_p
            logits = logits.masked_fill(beyond.scatter(-1, order, beyond), -torch.inf)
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
    match: Match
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
        return _Path(self.match.then(token), symbols, (*self.totals, total), (*self.stale, stale)[-RECENT_TOKENS:], row)

    @property
    def loop_start(self) -> int | None:
        """If it ends in a loop, where the second round begins."""
        return min(filter(None, self.stale)) if len(self.stale) - self.stale.count(0) >= STALE_TOKENS else None


def token_budget(seconds: float) -> int:
    return SPARE_TOKENS + math.ceil(TOKENS_PER_SECOND * seconds)


@dataclass(frozen=True)
class Rules:
    """What is the same for every clip of a search."""

    beam: int
    stops: Collection[int]  # the tokens that end a hypothesis
    spell: Callable[[Sequence[int]], str]
    stop_loops: bool = True


class Beam:
    """The search of one clip, which no other clip in the batch can affect."""

    def __init__(self, rules: Rules, budget: int, bias: Match) -> None:
        self.rules, self.budget = rules, budget
        self.paths = [_Path(bias)]
        self._finished: list[tuple[float, Hypothesis]] = []  # best first, with the mean score that includes its bonus

    def extend(self, rows: Sequence[dict[int, float]]) -> None:
        """Take the best of the paths' continuations."""
        candidates = []
        for row, (path, logprobs) in enumerate(zip(self.paths, rows, strict=False)):
            for token, logprob in logprobs.items():
                total = path.totals[-1] + logprob
                candidates.append((total + path.match.then(token).bonus, total, row, token))
        parents, self.paths, taken = self.paths, [], 0
        for _, total, row, token in sorted(candidates, reverse=True):
            if taken == self.rules.beam or total == -math.inf:
                break
            parent = parents[row]
            if token in self.rules.stops:
                self._finish(parent.symbols, total, parent.match.final_bonus, runaway=False)
                taken += self.rules.beam == 1  # greedy ends with its first end token
                continue
            taken += 1
            path = parent.then(token, total, row)
            end = path.loop_start if self.rules.stop_loops else None
            if end is None and len(path.symbols) < self.budget:
                self.paths.append(path)
            else:
                end = end or len(path.symbols)
                self._finish(path.symbols[:end], path.totals[end] + RUNAWAY_COST, 0.0, runaway=True)

    def _finish(self, symbols: str, logprob: float, bonus: float, runaway: bool) -> None:
        hypothesis = Hypothesis(self.rules.spell([*map(ord, symbols)]), logprob, len(symbols) + 1, runaway)
        self._finished.append(((logprob + bonus) / hypothesis.length, hypothesis))
        self._finished.sort(key=lambda pair: -pair[0])

    @property
    def finished(self) -> list[Hypothesis]:
        return [hypothesis for _, hypothesis in self._finished]

    @property
    def text(self) -> str:
        """The best so far."""
        return self.finished[0].text if self.done else self.rules.spell([*map(ord, self.paths[0].symbols)])

    @property
    def done(self) -> bool:
        if not self.paths:
            return True
        if len(self._finished) < self.rules.beam:
            return False
        leader = self.paths[0]
        return (leader.totals[-1] + leader.match.bonus) / len(leader.symbols) <= self._finished[0][0]


def searching(
    first: Tensor, step: Step, rules: Rules, budgets: Sequence[int], biases: Sequence[Match] | None = None
) -> Iterator[list[Beam]]:
    """Each clip's search, after every token. `first` is (clips, vocabulary); `budgets` are in tokens.

    A clip leaves the batch as soon as it is done.
    """
    beams = [Beam(rules, *own) for own in zip(budgets, biases or [UNBIASED] * len(budgets), strict=True)]
    active, logprobs, paths = beams, first, [beam.paths[0] for beam in beams]
    while True:
        width = len(paths) // len(active)
        rows = continuations(logprobs, rules.beam + len(rules.stops), [path.match for path in paths])
        for clip, beam in enumerate(active):
            beam.extend(rows[clip * width : (clip + 1) * width])
        kept = [clip for clip, beam in enumerate(active) if not beam.done]
        yield beams
        if not kept:
            return
        active = [active[clip] for clip in kept]
        # Every clip has as many rows, so a beam that has lost paths to loops is filled up with copies.
        paths = [path for beam in active for path in (beam.paths * rules.beam)[: rules.beam]]
        parents = [kept[index // rules.beam] * width + path.row for index, path in enumerate(paths)]
        columns = kept, parents, [ord(path.symbols[-1]) for path in paths]
        logprobs = step(*(torch.tensor(column, device=first.device) for column in columns))


def finish(steps: Iterable[list[Beam]]) -> list[list[Hypothesis]]:
    """Search to the end: each clip's hypotheses, best first."""
    *_, beams = steps
    return [beam.finished for beam in beams]
