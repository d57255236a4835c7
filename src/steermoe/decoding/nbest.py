"""The one record of what a turn's transcript is chosen from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from steermoe.models.config import Weights
from steermoe.models.search import Hypothesis

FIRST_PASS = "first_pass"  # the feature whose weight is always 1; `Weights` names the others


@dataclass(frozen=True)
class Candidate:
    hypothesis: Hypothesis
    features: Mapping[str, float]

    def with_features(self, features: Mapping[str, float]) -> "Candidate":
        return Candidate(self.hypothesis, {**self.features, **features})

    @property
    def names(self) -> float:
        return self.features.get("names", 0.0)

    def total(self, weights: Weights) -> float:
        return self.features[FIRST_PASS] + sum(weight * self.features.get(name, 0.0) for name, weight in weights)


@dataclass(frozen=True)
class NBest:
    candidates: Sequence[Candidate]  # best first

    @classmethod
    def of(cls, hypotheses: Sequence[Hypothesis]) -> Self:
        """In the order of their search, each with its score against the first."""
        return cls([Candidate(found, {FIRST_PASS: found.score_against(hypotheses[0])}) for found in hypotheses])

    @property
    def hypotheses(self) -> list[Hypothesis]:
        return [candidate.hypothesis for candidate in self.candidates]

    @property
    def best(self) -> Hypothesis:
        return self.candidates[0].hypothesis

    @property
    def posteriors(self) -> list[float]:
        """Of each hypothesis among these, by the first pass."""
        scores = [candidate.features[FIRST_PASS] for candidate in self.candidates]
        odds = [math.exp(score - max(scores)) for score in scores]
        return [own / sum(odds) for own in odds]

    def ranked(self, weights: Weights) -> Self:
        """By the weighted sum of their features. This is where a turn's transcript is chosen."""
        return type(self)(sorted(self.candidates, key=lambda candidate: -candidate.total(weights)))
