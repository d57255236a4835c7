from steermoe.model.encoder import Draft
from steermoe.model.search import Hypothesis
from steermoe.recognition.joint import candidates, choose, llm_scores

BEAM = [
    Hypothesis("I scream.", -1.0, 4),
    Hypothesis("I scream!", -1.2, 4),
    Hypothesis("Ice cream.", -1.5, 4),
    Hypothesis("Ice ice", -2.0, 4, runaway=True),
    Hypothesis("Eyes cream.", -20.0, 4),
]


def test_candidates_are_plausible_and_differ_in_their_words():
    assert [found.text for found in candidates(Draft("en", BEAM))] == ["I scream.", "Ice cream."]


def test_the_weight_decides_how_much_the_llm_counts():
    beam = [BEAM[0], BEAM[2]]
    assert [choose(beam, [-20, -10], weight) for weight in (0, 0.01, 0.1)] == [beam[0], beam[0], beam[1]]


def test_one_plausible_hypothesis_skips_the_llm(network):
    assert llm_scores(network, [BEAM[:1]], None) == [[0.0]]
    assert "llm" not in vars(network)
