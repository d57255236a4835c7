import numpy as np
import pytest

from steermoe.decoding.nbest import FIRST_PASS, Candidate, NBest
from steermoe.models.config import Weights
from steermoe.models.search import Hypothesis
from steermoe.training.rescorer import Scored, fit_margin, fit_weights


def scored(errors, first_pass, **features):
    columns = {FIRST_PASS: first_pass, **features}
    rows = [{name: float(column[index]) for name, column in columns.items()} for index in range(len(errors))]
    return Scored(NBest([Candidate(Hypothesis(str(i), 0.0, 1), row) for i, row in enumerate(rows)]), list(errors))


def lists(count, seed, knowing=True):
    """The first pass knows the errors roughly, the LLM better if it is `knowing`, and the length not at all."""
    random, found = np.random.default_rng(seed), []
    for size in random.integers(2, 6, count):
        errors, noise = random.integers(0, 4, size), random.normal(size=(3, size))
        llm = 5 * (noise[1] / 2 - errors) if knowing else 5 * noise[1]
        found.append(scored(errors, 2 * noise[0] - errors, llm=llm - 50, length=noise[2]))
    return found


def errors(some, weights):
    return sum(own[int(nbest.ranked(weights).best.text)] for nbest, own in some)


def test_an_llm_that_helps_gets_a_weight_that_helps_on_other_lists():
    fitted, other = fit_weights(lists(300, 0), Weights(), ["llm", "length"]), lists(300, 1)
    assert fitted.llm > 0.2 and fitted.keywords == Weights().keywords
    assert errors(other, fitted) < 0.8 * errors(other, Weights())


def test_an_llm_that_does_not_help_loses_its_weight():
    assert abs(fit_weights(lists(300, 0, knowing=False), Weights(llm=0.3), ["llm"]).llm) < 0.1


@pytest.mark.parametrize(
    "some",
    [[], [scored([1, 1], [0, -1], llm=[-9, -5])], [scored([1, 0], [0, -1], llm=[-5, -5])]],
    ids=["no lists", "equal errors", "equal features"],
)
def test_without_evidence_the_weights_stay_at_their_start(some):
    start = Weights(llm=0.3, names=1.0)
    assert fit_weights(some * 50, start, ["llm", "names"]) == start


def test_the_margin_reaches_the_hypotheses_that_the_llm_mends():
    mended, weights = [scored([1, 0], [0, -2.5], llm=[-9, -1])], Weights(llm=1)
    unmended = [scored([1, 0], [0, -20], llm=[-9, -1])]
    assert fit_margin((mended + unmended) * 30, weights, 6.0) == 2.5
    assert fit_margin(mended * 3, weights, 6.0) == 6.0
