"""Joint decoding: the draft proposes, the LLM scores, a weighted sum decides."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from torch import Tensor

from steermoe.data.batching import map_batched
from steermoe.data.normalize import tokens
from steermoe.model.encoder import Draft
from steermoe.model.network import Network
from steermoe.model.prompts import Prompt
from steermoe.model.search import Hypothesis

PLAUSIBLE = 6.0  # nats behind the best, past which the LLM is not asked
LLM_REACH = 20.0  # nats by which the LLM is taken to prefer one hypothesis of a beam to another, at most
# Every word costs the LLM about this many nats, so left alone it would choose the hypothesis that drops a phrase.
WORD_COST = 8.0
PHRASE_WORDS = 3
BATCH_TOKENS = 1024


def candidates(draft: Draft, weight: float = math.inf) -> list[Hypothesis]:
    """The hypotheses that the LLM could make win at `weight`, and that differ in their words."""
    best = draft.hypotheses[0]
    distinct = {tuple(tokens(best.text, draft.language)): best}
    for other in draft.hypotheses[1:]:
        if other.text and not other.runaway and _within_reach(other, best, weight):
            distinct.setdefault(tuple(tokens(other.text, draft.language)), other)
    return list(distinct.values())


def _within_reach(other: Hypothesis, best: Hypothesis, weight: float) -> bool:
    return (best.score - other.score) * best.length <= min(PLAUSIBLE, LLM_REACH * weight)


def llm_scores(
    network: Network, beams: Sequence[Sequence[Hypothesis]], audio: Sequence[Tensor] | None
) -> list[list[float]]:
    """The LLM's log-probability of each hypothesis, after its clip's `audio` tokens or with none.

    What the hypotheses of a beam all begin with is not counted, so a lone one gets 0.
    """
    rows: list[tuple[Prompt, list[int]]] = []
    for clip, beam in enumerate(beams):
        if len(beam) > 1:
            chat, instruction = network.llm.chat, network.config.architecture.instruction
            # Even without audio it answers an instruction: an instruct model may judge bare text badly.
            prompt = chat.around(instruction, None if audio is None else audio[clip])
            targets = [chat.target(hypothesis.text) for hypothesis in beam]
            columns = zip(*(target[:-1] for target in targets), strict=False)
            shared = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
            rows += [(replace(prompt, after=prompt.after + shared), target[len(shared) :]) for target in targets]
    scores = iter(
        map_batched(
            lambda batch: network.llm.score([row[0] for row in batch], [row[1] for row in batch]),
            rows,
            [len(prompt) + len(target) for prompt, target in rows],
            BATCH_TOKENS * network.placement.batch_scale,
        )
    )
    return [[next(scores) for _ in beam] if len(beam) > 1 else [0.0] for beam in beams]


def choose(beam: Sequence[Hypothesis], scores: Sequence[float], weight: float) -> Hypothesis:
    """The best of draft + weight x LLM. The draft is scored per token, so weight 0 keeps its own choice."""
    words = len(tokens(beam[0].text, None))

    def total(found: Hypothesis, score: float) -> float:
        extra = len(tokens(found.text, None)) - words
        refund = WORD_COST * extra if abs(extra) >= PHRASE_WORDS else 0.0
        return found.score * beam[0].length + weight * (score + refund)

    pairs = (pair for pair in zip(beam, scores, strict=True) if _within_reach(pair[0], beam[0], weight))
    return max(pairs, key=lambda pair: total(*pair))[0]
