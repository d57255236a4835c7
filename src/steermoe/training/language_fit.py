"""Fitting the language identifier: its discriminant in closed form, and its few weights on held-out scores."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from steermoe.models.language_id import LanguageIdentifier, change_odds, seconds_at_risk

FOLDS = 6
SHRINKAGES = (0.1, 0.3, 0.6)  # of the covariance towards its diagonal; cross-validation chooses
FALSE_CUTS = 0.01  # the share of pairs of stretches in one language that may be taken for two


@torch.no_grad()
def fit_identifier(
    classes: Sequence[str],
    frames: Tensor,
    seconds: Tensor,
    labels: Tensor,
    groups: Tensor,
    decoder: Tensor | None = None,
    native: Tensor | None = None,
    counts: Tensor | None = None,
    sessions: Tensor | None = None,
) -> LanguageIdentifier:
    """Fit to examples of two or more languages.

    frames: (examples, width), each example's mean frame.
    seconds: (examples,)
    labels: (examples,) columns of `decoder`; or, without it, 0 to K - 1, and class K is any other language.
    groups: (examples,) the same integer for those of one speaker, or else of one clip.
    decoder: (examples, classes) log-probabilities.
    native: (classes,) true for the languages that the encoder transcribes, if the others go to another model.
    counts: (K,) the training data's clips in each of the K languages, for the prior. By default, the examples'.
    sessions: (turns, 2) the session and the language of the turns of real conversations, which need not be examples.
    """
    known, index = labels.unique(return_inverse=True)
    counts = index.bincount() if counts is None else counts
    # Each example is heard twice: by a fit that lacks its speaker, and by one that lacks its language.
    splits = [_folds(groups, index), index % FOLDS]
    twice = seconds.repeat(2), index.repeat(2), None if decoder is None else decoder.repeat(2, 1)

    def trial(shrinkage: float) -> tuple[float, Tensor, LanguageIdentifier]:
        model = LanguageIdentifier(classes, len(known), frames.shape[1]).to(frames.device)
        model.known = known
        seen, unseen = (_held_out(model, frames, seconds, index, folds, shrinkage) for folds in splits)
        if len(known) == 2:  # one language alone has no direction, so a third is put at any angle to the two
            unseen += seen.nan_to_num() * torch.arange(len(seen)).to(seen).cos()[:, None]
        _discriminate(model, frames, seconds, index, shrinkage)
        return *_calibrate(model, torch.cat([seen, unseen]), *twice), model

    _, scores, model = min(map(trial, SHRINKAGES), key=lambda tried: tried[0])
    # A language that it never saw is as likely as the rarest that it did.
    model.prior = counts.min().repeat(len(classes)).index_copy(0, known, counts).log().log_softmax(0)
    model.cut_cost = _cut_cost(model, scores[: len(labels)], labels, groups)
    if sessions is not None:
        model.switch_cost = _switch_cost(sessions)
    if native is not None and not native[labels].all():
        model.asking_cost = _asking_cost(model.prior + scores, seconds, native, native[labels])
    return model


def _folds(groups: Tensor, index: Tensor) -> Tensor:
    """(examples,): each language's groups are dealt out in turn, so that it is in as many folds as can be."""
    return torch.stack([index, groups], 1).unique(dim=0, return_inverse=True)[1] % FOLDS


def _discriminate(model: LanguageIdentifier, frames: Tensor, seconds: Tensor, index: Tensor, shrinkage: float) -> None:
    """Set the discriminant, with each example weighed by its seconds."""
    means = F.normalize(F.one_hot(index, len(model.known)).T * seconds, p=1) @ frames
    within = (frames - means[index]) * (seconds / seconds.sum()).sqrt()[:, None]
    model.centre, model.spread = means[index.unique()].mean(0), within.norm(dim=0).clamp(min=1e-6)
    within, means = within / model.spread, (means - model.centre) / model.spread
    covariance = (within.T @ within).lerp(torch.eye(frames.shape[1]).to(frames), shrinkage)
    directions = torch.linalg.solve(covariance, means.T).T
    # Scaled so that every likeness has about the same variance within a language.
    variance = (directions * means).mean(1, keepdim=True)
    model.directions = (directions / variance.clamp(min=1e-12).sqrt()).contiguous()


def _held_out(
    model: LanguageIdentifier, frames: Tensor, seconds: Tensor, index: Tensor, folds: Tensor, shrinkage: float
) -> Tensor:
    """(examples, known): each example's likeness by a fit to the other folds; NaN to a language that those lack."""
    likeness = frames.new_full((len(frames), len(model.known)), math.nan)
    for fold in folds.unique():
        held = folds == fold
        _discriminate(model, frames[~held], seconds[~held], index[~held], shrinkage)
        seen = index[~held].bincount(minlength=len(model.known)) > 0
        likeness[held] = model.likeness(frames[held]).where(seen, math.nan)
    return likeness


def _calibrate(
    model: LanguageIdentifier, likeness: Tensor, seconds: Tensor, index: Tensor, decoder: Tensor | None
) -> tuple[float, Tensor]:
    """Set the weights by logistic regression. Returns its loss and its (examples, classes) scores.

    All languages count alike, and those that a fit saw as much as those that it did not.
    """
    seen = ~likeness.isnan()
    fitted = model.fuse(seen.float(), None) > 0
    labels, others = model.known[index], ~fitted
    if decoder is None:  # the last class stands for every language that was not seen
        labels = labels.where(seen.gather(1, index[:, None])[:, 0], len(model.known))
        others[:, :-1] = False
    prior = (F.normalize(fitted.float(), p=1) + F.normalize(others.float(), p=1)).log()
    weights = len(index) / len(model.known) / index.bincount()[index]

    def scores(free: Tensor) -> Tensor:
        model.scale, model.half_time, model.trust = (log.exp() for log in free[:3])
        model.threshold = free[3].clone()
        return model.fuse(model.evidence(likeness.nan_to_num(), seconds) * seen, decoder)

    def loss(free: Tensor) -> Tensor:
        """A standard normal prior on the weights keeps them finite where a few examples are all told apart."""
        errors = F.cross_entropy(prior + scores(free), labels, reduction="none")
        return (weights @ errors + free.square().sum() / 2) / len(labels)

    best = _minimise(loss, seconds.new_zeros(4))
    return float(loss(best)), scores(best).where(fitted | others, -math.inf)


def _minimise(loss: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    free = start.requires_grad_()
    optimiser = torch.optim.LBFGS([free], max_iter=100, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimiser.zero_grad()
        value = loss(free)
        value.backward()
        return value

    optimiser.step(step)
    return free.detach()


def _cut_cost(model: LanguageIdentifier, scores: Tensor, labels: Tensor, groups: Tensor) -> Tensor:
    """From pairs of examples in one language, and of one speaker as far as can be."""
    order = groups.argsort(stable=True)
    order = order[labels[order].argsort(stable=True)]
    odds = change_odds(scores[order[:-1]], scores[order[1:]], model.prior)[labels[order].diff() == 0]
    odds = torch.cat([odds, model.cut_cost[None]])  # so that too few pairs cannot lower the cost
    return _quantile(odds, torch.ones_like(odds), 1 - FALSE_CUTS).clamp(min=0)


def _asking_cost(logprobs: Tensor, seconds: Tensor, native: Tensor, stays: Tensor) -> Tensor:
    """The point of equal error, between native speech that goes and foreign speech, seen or not, that stays."""
    own = F.normalize(torch.cat([seconds * stays, torch.zeros_like(seconds)]), p=1, dim=0)
    foreign = F.normalize((seconds * ~stays).repeat(2), p=1, dim=0)
    return _quantile(seconds_at_risk(logprobs, seconds.repeat(2), native), own + foreign, 1 / 2)


def _switch_cost(sessions: Tensor) -> Tensor:
    """The log-odds against a turn outside its session's main language, with one more of each kind in every session."""
    pairs, counts = sessions.unique(dim=0, return_counts=True)
    names, session = pairs[:, 0].unique(return_inverse=True)
    main = counts.new_zeros(len(names)).scatter_reduce(0, session, counts, "amax").sum()
    return ((main + len(names)) / (len(sessions) - main + len(names))).log()


def _quantile(values: Tensor, weights: Tensor, share: float) -> Tensor:
    """The value below which lies that `share` of the weights."""
    values, order = values.sort()
    return values[(weights[order].cumsum(0) < share * weights.sum()).sum()].clone()
