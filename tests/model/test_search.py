import math

import pytest
import torch

from steermoe.model.search import loop_start, search, token_budget

END = 0


def run(table, beam, budget=100):
    """Search a model whose next token depends on its last; the table's first row opens."""
    logprobs = torch.tensor(table).log()
    return search(logprobs[:1], lambda clips, parents, tokens: logprobs[tokens], [budget], beam, {END}, tuple)[0]


def test_a_beam_finds_what_greedy_misses():
    table = [[0, 0.6, 0.4, 0, 0], [0.34, 0, 0, 0.33, 0.33], [1, 0, 0, 0, 0], [1, 0, 0, 0, 0], [1, 0, 0, 0, 0]]
    assert [found.text for found in run(table, 1)] == [(1,)]
    best = run(table, 3)[0]
    assert (best.text, best.runaway) == ((2,), False)
    assert best.logprob == pytest.approx(math.log(0.4))


@pytest.mark.parametrize("beam", [1, 3])
def test_a_loop_is_stopped_trimmed_and_marked(beam):
    (found,) = run([[0, 1.0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 1, 0]], beam)
    assert (found.text, found.runaway) == ((1, 2, 3), True)


def test_running_out_of_tokens_is_marked():
    (found,) = run([[0, 1.0], [0, 1]], 1, budget=5)
    assert (found.text, found.runaway) == ((1,) * 5, True)


def test_saying_a_thing_a_few_times_is_no_loop():
    assert loop_start([*range(40), 7, 8, 7, 8, 7, 8, 7, 8]) is None
    assert loop_start([*range(20)] * 3) is None
    assert loop_start([*range(20)] * 4) == 20


def test_the_budget_follows_the_duration():
    assert token_budget(0.5) < 50 < 1000 < token_budget(29)
