"""Leaving out the neurons of a FastConformer's feed-forward modules that no input switches on.

A layer norm comes before each module, so the weights alone give a neuron's pre-activation a mean and a deviation.
In Parakeet v3, an eighth of the neurons lie so far below zero that SiLU leaves nothing of them.
"""

import regex
from torch import Tensor

from steermoe.runtime.int8 import MIXED

DEVIATIONS, DEAD_BELOW = 4.0, -4.0  # a neuron is dead if this many deviations above its mean are still below this


def without_dead_neurons(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """A few dead ones stay, so that each module's width is a multiple of `MIXED`."""
    pruned = dict(weights)
    for found in filter(None, map(regex.compile(r"(.+\.)(feed_forward\d)\.linear1\.weight").fullmatch, weights)):
        module, norm, rows = found[1] + found[2], f"{found[1]}norm_{found[2]}", weights[found[0]].float()
        mean = rows @ weights[f"{norm}.bias"].float() + weights.get(f"{module}.linear1.bias", 0)
        highest = mean + DEVIATIONS * (rows * weights[f"{norm}.weight"]).norm(dim=1)
        alive = max(1, int((highest >= DEAD_BELOW).sum()))
        kept = highest.argsort(descending=True, stable=True)[: alive + -alive % MIXED].sort().values
        for name, axis in (("linear1.weight", 0), ("linear1.bias", 0), ("linear2.weight", 1)):
            if f"{module}.{name}" in weights:
                pruned[f"{module}.{name}"] = weights[f"{module}.{name}"].index_select(axis, kept)
    return pruned
