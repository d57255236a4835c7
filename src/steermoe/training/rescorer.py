"""Fitting the rescorer by minimum expected errors over N-best lists (Prabhavalkar and others, 2018)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from steermoe.decoding.nbest import NBest
from steermoe.models.config import Weights

ITERATIONS = 200
COVERED = 0.95  # of the errors that the LLM takes away, the share that the margin keeps within its reach
FEWEST_CORRECTED = 20  # errors; from fewer, no margin can be told


class Scored(NamedTuple):
    nbest: NBest
    errors: Sequence[int]  # of each hypothesis


def fit_weights(lists: Sequence[Scored], start: Weights, names: Sequence[str]) -> Weights:
    """Refit the weights of these `names`. A Gaussian prior holds each near its `start` where the lists say little."""
    if not lists:
        return start

    def padded(rows: Sequence[Sequence[float]], filler: float = 0.0) -> torch.Tensor:
        return pad_sequence([torch.tensor(row, dtype=torch.float64) for row in rows], True, filler)

    errors = padded([own.errors for own in lists])  # (lists, hypotheses)
    totals = padded([[c.total(start) for c in own.nbest.candidates] for own in lists], -1e6)
    columns = [[[c.features.get(name, 0.0) for c in own.nbest.candidates] for own in lists] for name in names]
    features = torch.stack([padded([np.subtract(row, row[0]).tolist() for row in rows]) for rows in columns], -1)
    # In units of how much a feature differs within a list, where it does; so one prior suits them all.
    units = (features.square().sum((0, 1)) / features.count_nonzero((0, 1)).clamp(min=1)).sqrt().clamp(min=1e-6)
    changes, sharpness = (torch.zeros(size, dtype=torch.float64, requires_grad=True) for size in (len(names), 1))
    optimizer = torch.optim.LBFGS([changes, sharpness], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def objective() -> torch.Tensor:
        optimizer.zero_grad()
        # Sharpness stays below 1 a nat, so that the fit cannot chase single lists.
        chances = (sharpness.sigmoid() * (totals + features @ (changes / units))).softmax(1)
        cost = (chances * errors).sum() + (changes.square().sum() + sharpness.square().sum()) / 2
        cost.backward()
        return cost

    with torch.enable_grad():
        optimizer.step(objective)
    fitted = zip(names, (changes / units).tolist(), strict=True)
    return start.model_copy(update={name: round(getattr(start, name) + change, 3) for name, change in fitted})


def fit_margin(lists: Sequence[Scored], weights: Weights, start: float) -> float:
    """How far behind the best a hypothesis may be before the LLM has scored it, and still be worth its time."""
    before = weights.without_llm()
    deficits: list[float] = []
    for nbest, errors in lists:
        early, late = (np.array([c.total(own) for c in nbest.candidates]) for own in (before, weights))
        corrected = errors[int(early.argmax())] - errors[int(late.argmax())]
        deficits += [early.max() - early[late.argmax()]] * max(0, corrected)
    return round(float(np.quantile(deficits, COVERED)), 2) if len(deficits) >= FEWEST_CORRECTED else start
