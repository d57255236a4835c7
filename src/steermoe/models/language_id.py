"""Which language is spoken. Every stretch of audio gets a score for each language, and a change of language has a cost.

A stretch is a whole turn, which `smooth` weighs with its neighbours, or one side of a quiet moment, which
`change_odds` weighs against the other side.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

OTHER = "other"  # the class for any language that an identifier was not fitted on


class LanguageIdentifier(nn.Module):
    """A linear discriminant on a stretch's mean frame, added to the decoder's opinion where there is one.

    Its classes are the decoder's languages, or else the languages that it was fitted on and, last, one for any other.
    For each fitted language it gives the log-likelihood ratio against a language that it never saw, so it leaves the
    other classes alone. With no `known` language it passes on the decoder's opinion.
    """

    known: Tensor  # (known,) the class of each fitted language
    centre: Tensor  # (width,)
    spread: Tensor  # (width,)
    directions: Tensor  # (known, width)
    scale: Tensor  # nats for each unit of likeness, in a long stretch
    threshold: Tensor  # the likeness at which a long stretch may as well be in a language never seen
    half_time: Tensor  # the seconds at which both of those are halved
    trust: Tensor  # the weight of the decoder's log-probabilities
    prior: Tensor  # (classes,) log-probabilities
    switch_cost: Tensor  # nats against a turn that ignores its neighbours' language
    cut_cost: Tensor  # nats against a change of language inside a turn
    asking_cost: Tensor  # of asking another model, as seconds of speech that are lost to the wrong one

    def __init__(self, classes: Sequence[str], known: int, width: int) -> None:
        super().__init__()
        self.classes = tuple(classes)
        self.register_buffer("known", torch.arange(known))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("directions", torch.zeros(known, width))
        self.register_buffer("scale", torch.tensor(1.0))
        self.register_buffer("threshold", torch.tensor(0.0))
        self.register_buffer("half_time", torch.tensor(1.0))
        self.register_buffer("prior", torch.zeros(len(classes)).log_softmax(0))
        # These serve a model that has no fit. Whisper leaves too much to unlikely languages for a change to show,
        # so its opinion counts double.
        self.register_buffer("trust", torch.tensor(2.0))
        self.register_buffer("switch_cost", torch.tensor(6.2))
        self.register_buffer("cut_cost", torch.tensor(2.7))
        self.register_buffer("asking_cost", torch.tensor(1.0))

    def forward(self, frames: Tensor, seconds: Tensor, decoder: Tensor | None = None) -> Tensor:
        """(stretches, width), (stretches,), (stretches, classes) -> (stretches, classes) scores.

        They are log-likelihoods, up to a constant in each row. The prior is not in them.
        """
        return self.fuse(self.evidence(self.likeness(frames), seconds), decoder)

    def likeness(self, frames: Tensor) -> Tensor:
        """(stretches, width) -> (stretches, known)"""
        return F.normalize((frames - self.centre) / self.spread) @ self.directions.T

    def evidence(self, likeness: Tensor, seconds: Tensor) -> Tensor:
        """(stretches, known) log-likelihood ratios. A short stretch is less like its language, and says less."""
        heard = (seconds / (seconds + self.half_time))[:, None]
        return heard * self.scale * (likeness - heard * self.threshold)

    def fuse(self, evidence: Tensor, decoder: Tensor | None) -> Tensor:
        """(stretches, known), (stretches, classes) -> (stretches, classes)"""
        opinion = evidence.new_zeros(len(evidence), len(self.prior)) if decoder is None else self.trust * decoder
        return opinion.index_add(1, self.known, evidence)


def smooth(scores: Tensor, prior: Tensor, cost: Tensor) -> Tensor:
    """(..., turns, classes) scores of neighbouring turns -> each one's log-probabilities, given them all.

    The turns share one hidden language. Each speaks that, or else, at `cost` nats, one of its own from the (classes,)
    log `prior`. A prior of minus infinity rules a language out, and a row of zeros is padding.
    """
    prior = prior.log_softmax(-1)

    def passed_on(scores: Tensor) -> Tensor:
        """What is left of some scores on the far side of a possible change."""
        return torch.logaddexp(scores - (prior + scores).logsumexp(-1, keepdim=True), -cost)

    votes = passed_on(scores)
    return (prior + scores + passed_on(votes.sum(-2, keepdim=True) - votes)).log_softmax(-1)


def change_odds(before: Tensor, after: Tensor, prior: Tensor) -> Tensor:
    """Two (..., classes) scores -> (...,) the nats by which two languages explain them better than one."""
    prior = prior.log_softmax(-1)
    return (prior + before).logsumexp(-1) + (prior + after).logsumexp(-1) - (prior + before + after).logsumexp(-1)


def suspected_cut(odds: Tensor) -> int | None:
    """Of a turn's (moments,) change odds, the quietest moment first: where it is worth cutting on trial, if anywhere.

    The encoder spreads a language over the whole turn, so moments near a change score alike; the quieter ones are
    preferred, by a prior of one over their rank.
    """
    ranks = torch.arange(len(odds), device=odds.device) + 1
    return int((odds - ranks.log()).argmax()) if (odds > 0).any() else None


def seconds_at_risk(logprobs: Tensor, seconds: Tensor, native: Tensor) -> Tensor:
    """(turns,): each turn's seconds, times the odds that its language is none of the (classes,) mask `native`."""
    return seconds * (logprobs[:, ~native].logsumexp(1) - logprobs[:, native].logsumexp(1)).exp()
