"""Joint decoding: the draft proposes, the LLM scores, a weighted sum decides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from torch import Tensor

from steermoe.decoding.neighbours import Placed
from steermoe.models.llm.prompts import Prompt
from steermoe.models.network import Network
from steermoe.models.search import Hypothesis
from steermoe.runtime.batching import map_batched
from steermoe.text.normalize import tokens

PLAUSIBLE = 6.0  # nats behind the best, past which the LLM is not asked
LLM_REACH = 20.0  # nats by which the LLM is taken to prefer one hypothesis of a beam to another, at most
# Every word costs the LLM about this many nats, so left alone it would choose the hypothesis that drops a phrase.
WORD_COST = 8.0
PHRASE_WORDS = 3
TRUST = 1.3  # the LLM counts this much more where it has neighbours to go by
BATCH_TOKENS = 768


@dataclass(frozen=True)
class Ballot:
    """What a turn's transcript is chosen from."""

    beam: list[Hypothesis]
    scores: Sequence[float] = (0.0,)  # the LLM's
    weight: float = 0.0
    informed: bool = False  # the LLM had neighbours to go by
    language: str | None = None

    @property
    def best(self) -> Hypothesis:
        if len(self.beam) == 1:
            return self.beam[0]
        if self.informed:
            # The refund lowers the error rate in English, and raises it in Dutch.
            return choose(self.beam, self.scores, self.weight * TRUST, WORD_COST / 2 if self.language == "en" else 0.0)
        return choose(self.beam, self.scores, self.weight)


def ballots(
    network: Network,
    placed: Sequence[Placed],
    beams: Sequence[list[Hypothesis]],
    audio: Sequence[Tensor | None],
    weight: float,
) -> list[Ballot]:
    """A turn with one candidate skips the LLM."""
    trusts = [TRUST if item.context.turns else 1.0 for item in placed]
    beams = [
        candidates(beam, item.heard.language, weight * trust) if weight else beam[:1]
        for item, beam, trust in zip(placed, beams, trusts, strict=True)
    ]
    prompts = {}
    for index, (item, beam) in enumerate(zip(placed, beams, strict=True)):
        if len(beam) > 1:
            proposed = tuple(word for word in item.context.keywords if any(word in found.text for found in beam))
            # Even without audio it answers an instruction: an instruct model may judge bare text badly.
            context = replace(item.context, keywords=proposed)
            prompts[index] = network.transcription(audio[index], context, item.heard.language)
    scores = dict(zip(prompts, llm_scores(network, [*prompts.values()], [beams[i] for i in prompts]), strict=True))
    return [
        Ballot(beam, scores.get(index, [0.0]), weight, bool(item.context.turns), item.heard.language)
        for index, (item, beam) in enumerate(zip(placed, beams, strict=True))
    ]


def candidates(beam: Sequence[Hypothesis], language: str | None, weight: float = math.inf) -> list[Hypothesis]:
    """The hypotheses that the LLM could make win at `weight`, and that differ in their words."""
    best = beam[0]
    distinct = {tuple(tokens(best.text, language)): best}
    for other in beam[1:]:
        if other.text and not other.runaway and _within_reach(other, best, weight):
            distinct.setdefault(tuple(tokens(other.text, language)), other)
    return list(distinct.values())


def _within_reach(other: Hypothesis, best: Hypothesis, weight: float) -> bool:
    return (best.score - other.score) * best.length <= min(PLAUSIBLE, LLM_REACH * weight)


def llm_scores(network: Network, prompts: Sequence[Prompt], beams: Sequence[Sequence[Hypothesis]]) -> list[list[float]]:
    """The LLM's log-probability of each hypothesis, less that of what all in its beam begin with."""
    rows: list[tuple[Prompt, list[list[int]]]] = []
    for prompt, beam in zip(prompts, beams, strict=True):
        # Within a running text, whether the reply ends here says nothing about the words.
        ending = None if prompt.lead is None else -1
        targets = [network.scribe.chat.target((prompt.lead or "") + found.text)[:ending] for found in beam]
        columns = zip(*(target[:-1] for target in targets), strict=False)
        shared = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
        longer = replace(prompt, after=prompt.after + shared, replied=len(shared))
        rows.append((longer, [target[len(shared) :] for target in targets]))
    return map_batched(
        lambda batch: network.scribe.score([row[0] for row in batch], [row[1] for row in batch]),
        rows,
        [len(prompt) + sum(map(len, targets)) for prompt, targets in rows],
        BATCH_TOKENS * network.placement.batch_scale,
    )


def choose(beam: Sequence[Hypothesis], scores: Sequence[float], weight: float, refund: float = 0.0) -> Hypothesis:
    """The best of draft + weight x LLM. The draft is scored per token, so weight 0 keeps its own choice.

    `refund` is given for each extra word short of a phrase.
    """
    words = len(tokens(beam[0].text, None))

    def total(found: Hypothesis, score: float) -> float:
        extra = len(tokens(found.text, None)) - words
        evened = score + extra * (WORD_COST if abs(extra) >= PHRASE_WORDS else refund)
        return found.score * beam[0].length + weight * evened

    pairs = (pair for pair in zip(beam, scores, strict=True) if _within_reach(pair[0], beam[0], weight))
    return max(pairs, key=lambda pair: total(*pair))[0]
