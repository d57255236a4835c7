from dataclasses import replace

import pytest
from tiny import build, first_passes, sound

from steermoe.decoding.nbest import NBest
from steermoe.decoding.neighbours import InContext
from steermoe.decoding.rescoring import contenders, impartial, llm_scores, second_pass
from steermoe.decoding.turns import Turn
from steermoe.models.config import Weights
from steermoe.models.llm.context import Context, Neighbour
from steermoe.models.search import Hypothesis
from steermoe.options import DecodeOptions

BEAM = [
    Hypothesis("I scream.", -1.0, 4),
    Hypothesis("I scream!", -1.2, 4),
    Hypothesis("Ice cream.", -1.5, 4),
    Hypothesis("", -1.6, 4),
    Hypothesis("Ice ice", -2.0, 4, runaway=True),
    Hypothesis("Eyes cream.", -20.0, 4),
]
ALONE = Context()


def rescored(core, hypotheses, context=ALONE, decode="joint"):
    (first,) = first_passes(core, [Turn("a", sound(0.1), ("en",))], decode="draft", beam=1)
    (nbest,) = second_pass([InContext(replace(first, nbest=NBest.of(hypotheses)), context)], DecodeOptions(decode))
    return nbest


def feature(nbest, name):
    return {candidate.hypothesis.text: candidate.features[name] for candidate in nbest.candidates}


@pytest.mark.parametrize(("margin", "kept"), [(0.4, [0]), (6, [0, 2]), (30, [0, 2, 5])])
def test_contenders_are_within_the_margin_and_differ_in_their_words(margin, kept):
    assert contenders(NBest.of(BEAM), Weights(), margin).hypotheses == [BEAM[index] for index in kept]


def test_the_llm_has_no_say_in_how_often_a_word_was_said(whisper, llm):
    found = [Hypothesis(" ".join(["zero"] * count), -1.0 - rank / 10, 8) for rank, count in enumerate([7, 6, 8])]
    assert rescored(build(whisper, llm, {"text": {"llm": 1}}), found).best == found[0]


@pytest.mark.parametrize(
    ("weights", "best"),
    [({}, 0), ({"llm": 0.01}, 0), ({"llm": 0.1}, 2), ({"llm": 0.1, "length": 0.3}, 0), ({"names": 1}, 2)],
)
def test_the_weights_decide_how_much_each_feature_counts(weights, best):
    first, second = NBest.of([BEAM[0], BEAM[2]]).candidates
    features = {"llm": -20, "length": 5}, {"llm": -10, "length": 3, "names": 1}
    nbest = NBest([first.with_features(features[0]), second.with_features(features[1])])
    assert nbest.ranked(Weights(**weights)).best == BEAM[best]


@pytest.mark.parametrize(("per_token", "best"), [(True, "long"), (False, "short")])
def test_the_first_pass_counts_as_its_search_ranked(per_token, best):
    found = [Hypothesis("short", -2.0, 2, per_token=per_token), Hypothesis("long", -3.0, 6, per_token=per_token)]
    assert NBest.of(found).ranked(Weights()).best.text == best


@pytest.mark.parametrize(
    ("hypotheses", "weight", "decode", "asked"),
    [
        (BEAM[:2], 0.5, "joint", False),
        (BEAM, 0, "joint", False),
        (BEAM, 0.5, "draft", False),
        (BEAM, 0.5, "joint", True),
    ],
    ids=["one contender", "no weight", "a draft", "a choice"],
)
def test_the_llm_is_loaded_only_for_a_choice_in_which_it_counts(whisper, llm, hypotheses, weight, decode, asked):
    core = build(whisper, llm, {"text": {"llm": weight}})
    best = rescored(core, hypotheses, decode=decode).best
    assert ("fast" in vars(core.llms)) == asked and (asked or best == BEAM[0])


@pytest.mark.parametrize("order", [1, -1])
def test_a_heavy_llm_has_its_way_whichever_came_first(whisper, llm, order):
    texts = ["Hi.", "A far longer text, which a random LLM finds less likely."][::order]
    found = [Hypothesis(text, -1.0 - index, 4) for index, text in enumerate(texts)]
    assert rescored(build(whisper, llm, {"text": {"llm": 1}}), found).best.text == "Hi."


def test_length_is_counted_in_the_llms_tokens_not_in_words(core):
    texts = ["a b c", "unquestionably", "你好"]
    lengths = feature(rescored(core, [Hypothesis(text, -1.0, 4) for text in texts]), "length")
    assert lengths == {text: len(text.encode()) + 1 for text in texts}


def test_the_context_feature_is_the_llms_score_where_a_turn_has_neighbours(core):
    alone, informed = rescored(core, BEAM), rescored(core, BEAM, Context((Neighbour("Said before."),)))
    assert set(feature(alone, "context").values()) == {0}
    assert feature(informed, "context") == feature(informed, "llm") != feature(alone, "llm")


def test_leaving_out_the_shared_beginning_keeps_the_differences(core):
    texts, chat = ["I see", "I sea", "I see you"], core.llm.chat
    prompt = chat.around(core.config.architecture.instruction, None)
    whole = [row[0] for row in core.llm.score([prompt] * 3, [[chat.target(text)] for text in texts])]
    (found,) = llm_scores(core.llm, [prompt], [texts], 999)
    scores, lengths = zip(*found, strict=True)
    assert [score - scores[0] for score in scores] == pytest.approx([score - whole[0] for score in whole], abs=1e-3)
    assert lengths == (2, 2, 6)


@pytest.mark.parametrize(
    ("best", "rival", "is_read"),
    [
        ("hypotension", "hypertension", False),
        ("Brendan", "Brandon", False),
        ("intranet", "internet", False),
        ("meat", "meet", True),
        ("Catherine", "Kathryn", True),
    ],
)
def test_a_neighbour_may_speak_for_a_homophone_and_not_for_a_lookalike(best, rival, is_read):
    partial, other = Neighbour(f"It is about {rival}."), Neighbour(f"Is it about {best}?")
    nbest = NBest.of([Hypothesis(f"Think about {word}.", -1.0, 5) for word in (best, rival)])
    assert impartial(Context((other,), (partial,)), nbest).turns == (other, *[partial] * is_read)


def test_a_name_of_the_conversation_is_a_contender_beyond_the_margin():
    best, named, other = NBest.of([Hypothesis(text, -3.0 * i, 5) for i, text in enumerate("abc")]).candidates
    named = named.with_features({"names": 2})
    assert contenders(NBest([best, named, other]), Weights(), 1).candidates == [best, named]
