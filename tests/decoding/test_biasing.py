import pytest
from tiny import build, sound

from steermoe import Model
from steermoe.decoding.biasing import MOST_PHRASES, Phrases, heard_names, likely_keywords, likely_names, phrases_for
from steermoe.decoding.nbest import NBest
from steermoe.models.config import Weights
from steermoe.models.llm.context import Context, Neighbour
from steermoe.models.search import Hypothesis
from steermoe.text.normalize import in_script


class Letters:
    """A vocabulary with a token for each character."""

    @staticmethod
    def tokenize(text):
        return [*map(ord, text)]


@pytest.mark.parametrize(
    ("text", "keyword"),
    [
        ("I met Catherine, twice.", "Kathryn"),
        ("It is Catherine's.", "Kathryn"),
        ("Then Gwyn Plain left.", "Gwynplaine"),
        ("Cooper Netties is down.", "kubernetes"),
        ("他是福建普田人。", "莆田"),
    ],
)
def test_a_keyword_is_shortlisted_where_something_sounds_like_it(text, keyword):
    assert likely_keywords(text, ["Zorblax", keyword]) == (keyword,)


def test_and_nowhere_else():
    assert likely_keywords("The budget has moved.", ["Zorblax", "Quindle", "莆田"]) == ()
    assert likely_keywords("", ["Kathryn"]) == ()


def test_the_shortlist_has_the_likest_of_a_long_list():
    found = likely_keywords("Ask Kathryn.", [*(f"Kathryn{letter}o" for letter in "bdfgjklmprst"), "Kathryn"])
    assert (len(found), found[0]) == (MOST_PHRASES, "Kathryn")


@pytest.mark.parametrize(
    ("text", "keyword", "times"),
    [
        ("Al met Al's son.", "Al", 2),
        ("Also, McAl.", "Al", 0),
        ("Kubernetes is down.", "kubernetes", 1),
        ("Ask Kathryn. Lee was out.", "Kathryn Lee", 0),
        ("I like C++, not C.", "C++", 1),
        ("I like CC.", "C++", 0),
        ("I like C#.", "C#", 1),
        ("It is ASP.NET, not a NET.", ".NET", 1),
        ("The U.S. and UxSx.", "U.S.", 1),
        ("他是福建莆田人。", "莆田", 1),
        ("他用Python写。", "Python", 1),
    ],
)
def test_the_feature_counts_the_tokens_of_whole_keywords(text, keyword, times):
    assert Phrases((keyword,)).features(Letters, text) == {"keywords": times * len(keyword), "names": 0}


@pytest.mark.parametrize("keyword", ["C++", "C#", ".NET", "U.S.", "Acme Inc."])
def test_a_keyword_gets_the_signs_that_the_vocabulary_lacks_once(encoders, keyword):
    decoder, phrases = build(encoders["parakeet"], None).decoder, Phrases((keyword,))
    heard = Hypothesis(decoder.spell(decoder.tokenize(f"i like {keyword} much")), -1.0, 9)
    once = phrases.respelt(decoder, heard)
    assert once.text == phrases.respelt(decoder, once).text == f"i like {keyword} much"


def heard(*texts, runaway=False):
    return NBest.of([Hypothesis(text, -1.0, 9, runaway=runaway) for text in texts])


def test_a_neighbour_lends_the_names_that_the_turn_spells_otherwise():
    context = Context((Neighbour("It was Randal, said Maria."),))
    assert likely_names(heard("Ask Randel."), context) == ("Randal",)
    assert likely_names(heard("Ask Randall."), context) == ("Randal",)
    assert likely_names(heard("Ask Randal."), context) == likely_names(heard("Ask Peter."), context) == ()


@pytest.mark.parametrize(
    ("first", "second", "lent"),
    [
        (["Ask Randel."], ["Ask Randal."], [(), ("Randel",)]),
        (["Ask Randel.", "Ask Rand all."], ["Ask Randal."], [("Randal",), ()]),
    ],
)
def test_two_turns_agree_on_the_clearer_spelling_or_else_the_earlier(first, second, lent):
    first, second = heard(*first), heard(*second)
    past, future = ((Neighbour(own.best.text, id="a", names=heard_names(own)),) for own in (first, second))
    assert [likely_names(first, Context(future=future)), likely_names(second, Context(past))] == lent


def test_a_name_from_long_ago_is_lent_unless_the_turns_own_spelling_was_heard_more_often():
    context = Context(earlier=({"Randal": 0.9}, {}, {"Randal": 0.8}))
    assert likely_names(heard("Ask Randel."), context) == ("Randal",)
    assert likely_names(heard("Ask Randel."), context.on("none")) == ()
    assert likely_names(heard("Ask Randel."), Context(earlier=(*context.earlier, {"Randel": 1.0}))) == ()


def test_nothing_is_searched_for_in_a_loop_nor_names_without_a_weight():
    context = Context((Neighbour("It was Randal."),), keywords=("Kathryn",))
    text, weights = "Ask Randel or Catherine.", Weights(names=1)
    assert phrases_for(heard(text), context, weights) == Phrases(("Kathryn",), ("Randal",))
    assert phrases_for(heard(text), context, Weights()) == Phrases(("Kathryn",))
    assert not phrases_for(heard(text, runaway=True), context, weights)


@pytest.mark.parametrize("kind", ["parakeet", "tdt"])
def test_a_keyword_near_what_was_heard_is_written_if_its_weight_allows(encoders, kind):
    def text(weight, *keywords):
        core = build(encoders[kind], None, {"text": {"keywords": weight}})
        return Model(core).transcribe(sound(1.5), rate=16000, language="en", decode="draft", keywords=keywords).text

    plain = text(0)
    keyword = "'" + max(plain.split(), key=len)[:-1] + "o"  # so it needs no capital, which this vocabulary lacks
    assert keyword not in text(0, keyword) and keyword in text(9, keyword)
    assert text(9, "0123456") == plain


def test_a_keyword_keeps_its_script():
    assert in_script("郁達夫的书", "zh", True, ["郁達夫"]) == "郁達夫的書"
    assert in_script("郁達夫的書", "zh", False, ["郁達夫"]) == "郁達夫的书"


def test_mandarin_is_simplified_unless_asked_and_japanese_is_left_alone():
    assert [in_script("學习", "zh", traditional) for traditional in (False, True)] == ["学习", "學習"]
    assert in_script("學習", "ja", False) == "學習"


@pytest.mark.parametrize(
    ("heard", "keywords", "written"),
    [
        ("Ask Maria, or Carl's son.", ("Marria", "Karl"), "Ask Marria, or Karl's son."),
        ("Ask Maria or Dina.", ("Mary", "Tina"), "Ask Maria or Dina."),
        ("Ask Carl and Karl.", ("Karl", "Carl"), "Ask Carl and Karl."),
        ("Night came, a long night.", ("Knight",), "Night came, a long night."),
    ],
)
def test_a_proper_noun_takes_the_spelling_of_a_keyword_that_is_pronounced_alike(encoders, heard, keywords, written):
    decoder = build(encoders["whisper"], None).decoder
    assert Phrases(keywords).respelt(decoder, Hypothesis(heard, -1.0, 9)).text == written
