"""Choosing each turn's language, from its own scores and its neighbours', and the model that transcribes it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from steermoe.decoding.identification import Identified, identify_whole, prior_for
from steermoe.decoding.neighbours import InContext
from steermoe.models.encoders.base import Encoded
from steermoe.models.language_id import OTHER, seconds_at_risk, smooth
from steermoe.models.model import SteerMoE


@dataclass(frozen=True)
class Choice:
    model: SteerMoE  # that is to transcribe the turn
    language: str | None  # None where nothing can tell it
    lower: Encoded


def choose_languages(model: SteerMoE, turns: Sequence[InContext[Identified]]) -> list[Choice]:
    """This is where a turn's language is chosen. Where it may be one that the model lacks, the fallback decides."""
    groups = [[turn.item, *(n.identified for n in turn.context.turns if n.identified)] for turn in turns]
    posteriors = [*map(_smoothed, groups)]
    doubted = {index for index, turn in enumerate(turns) if _may_be_foreign(turn.item, posteriors[index])}
    _ask_fallback(model, [found for index in sorted(doubted) for found in groups[index]])
    choices = []
    for index, (own, *neighbours) in enumerate(groups):
        if index in doubted:
            asked = [found.by_fallback or found for found in (own, *neighbours)]
            language = _likeliest(asked[0], _smoothed(asked))
            own = own if language in model.decoder.languages else asked[0]
        else:
            language = _likeliest(own, posteriors[index])
        choices.append(Choice(own.model, language, own.lower))
    return choices


def _ask_fallback(model: SteerMoE, turns: Sequence[Identified]) -> None:
    """Once for each turn, however many neighbours it has."""
    new = [found for found in dict.fromkeys(turns) if found.model is model and found.by_fallback is None]
    for found, asked in zip(new, identify_whole(model.fallback, [f.turn for f in new]) if new else [], strict=True):
        found.by_fallback = asked


def _smoothed(group: Sequence[Identified]) -> Tensor:
    """(classes,): the log-probabilities of the first turn's languages, given its own scores and the others'."""
    model = group[0].model
    rows = [
        [found.scores.get(code, found.scores.get(OTHER, 0.0)) for code in model.identifier.classes] for found in group
    ]
    return smooth(torch.tensor(rows), prior_for(model, group[0].turn), model.identifier.switch_cost.cpu())[0]


def _likeliest(found: Identified, logprobs: Tensor) -> str | None:
    """Among those that its model can write."""
    model, allowed = found.model, found.turn.languages
    known = model.decoder.languages if model.has_decoder else allowed
    codes = [code for code in allowed or known if code in known]
    if len(codes) == 1:
        return codes[0]
    chances = dict(zip(model.identifier.classes, logprobs.tolist(), strict=True))
    ranked: dict[str | None, float] = {code: chances[code] for code in codes if code in chances}
    if OTHER in chances:  # it names a language only if just one of those allowed was never fitted
        unfitted = [code for code in codes if allowed and code not in chances]
        ranked[unfitted[0] if len(unfitted) == 1 else None] = chances[OTHER]
    return max(ranked, key=ranked.__getitem__)


def _may_be_foreign(found: Identified, logprobs: Tensor) -> bool:
    """Whether more of the turn is at risk than it costs to ask the fallback."""
    model, turn = found.model, found.turn
    if model.config.architecture.fallback is None:
        return False
    if turn.languages and set(turn.languages) <= set(model.decoder.languages):
        return False
    native = torch.tensor([code in model.decoder.languages for code in model.identifier.classes])
    risk = seconds_at_risk(logprobs[None], torch.tensor([turn.seconds]), native)
    return risk.item() > model.identifier.asking_cost.item()
