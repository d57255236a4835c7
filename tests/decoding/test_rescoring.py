import pytest
from tiny import sound

from steermoe.decoding.neighbours import Placed
from steermoe.decoding.rescoring import ballots, candidates, choose, llm_scores
from steermoe.decoding.turns import Heard, Turn
from steermoe.models.encoders.base import Encoded
from steermoe.models.llm.context import Context
from steermoe.models.search import Hypothesis

BEAM = [
    Hypothesis("I scream.", -1.0, 4),
    Hypothesis("I scream!", -1.2, 4),
    Hypothesis("Ice cream.", -1.5, 4),
    Hypothesis("Ice ice", -2.0, 4, runaway=True),
    Hypothesis("Eyes cream.", -20.0, 4),
]


def test_candidates_are_plausible_and_differ_in_their_words():
    assert [found.text for found in candidates(BEAM, "en")] == ["I scream.", "Ice cream."]


def test_the_weight_decides_how_much_the_llm_counts():
    beam = [BEAM[0], BEAM[2]]
    assert [choose(beam, [-20, -10], weight) for weight in (0, 0.01, 0.1)] == [beam[0], beam[0], beam[1]]


def test_one_plausible_hypothesis_skips_the_llm(network):
    placed = Placed(Heard(Turn("", sound(0.1)), Encoded(None, [], []), "en", BEAM[:2]), Context())
    assert ballots(network, [placed], [BEAM[:2]], [None], 0.5)[0].best == BEAM[0]
    assert "llm" not in vars(network)


def test_a_small_weight_spares_the_llm_what_could_not_win():
    assert candidates(BEAM, "en", weight=0.02) == BEAM[:1]
    assert choose([BEAM[0], BEAM[2]], [-99, 0], weight=0.02) == BEAM[0]


def test_leaving_out_the_shared_beginning_keeps_the_differences(network):
    beam, chat = [Hypothesis(text, -1.0, 4) for text in ("I see", "I sea", "I see you")], network.llm.chat
    prompt = chat.around(network.config.architecture.instruction, None)
    whole = [row[0] for row in network.llm.score([prompt] * 3, [[chat.target(found.text)] for found in beam])]
    (scores,) = llm_scores(network, [prompt], [beam])
    assert [score - scores[0] for score in scores] == pytest.approx([score - whole[0] for score in whole], abs=1e-3)


@pytest.mark.parametrize("order", [1, -1])
def test_the_llm_does_not_prefer_a_hypothesis_for_dropping_a_sentence(order):
    texts, scores = ["She left. Were you happy then?", "She left."][::order], [-40, -15][::order]
    beam = [Hypothesis(texts[0], -1.0, 8), Hypothesis(texts[1], -1.5, 8)]
    assert choose(beam, scores, 0.2).text == "She left. Were you happy then?"
