import math

import pytest
import torch

from steermoe.models.search import Rules, finish, searching, token_budget

END = 0


def search(first, step, budgets, beam, spell):
    return finish(searching(first, step, Rules(beam, {END}, spell), budgets))


def run(table, beam, budget=100):
    """Search a model whose next token depends on its last; the table's first row opens."""
    logprobs = torch.tensor(table).log()
    return search(logprobs[:1], lambda clips, parents, tokens: logprobs[tokens], [budget], beam, tuple)[0]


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


def recite(tokens):
    """Search a model that can only say `tokens`."""
    steps = iter(torch.eye(50)[[*tokens, END]].log()[:, None])
    return search(next(steps), lambda *_: next(steps), [999], 1, list)[0][0]


@pytest.mark.parametrize("tokens", [[*range(1, 40), *[7, 8] * 10], [*range(1, 40)] * 3])
def test_saying_a_thing_a_few_times_is_no_loop(tokens):
    assert (recite(tokens).text, recite(tokens).runaway) == (tokens, False)


@pytest.mark.parametrize(
    ("tokens", "kept"),
    [
        ([*range(1, 21)] * 5, [*range(1, 21)]),
        ([9, *(token for length in (14, 11, 15, 8, 13, 12, 10) for token in [1, 2] * length + [3])], [9, 1, 2]),
    ],
)
def test_long_and_uneven_loops_are_found(tokens, kept):
    assert (recite(tokens).text, recite(tokens).runaway) == (kept, True)


def test_the_budget_follows_the_duration():
    assert token_budget(0.5) < 50 < 1000 < token_budget(29)
