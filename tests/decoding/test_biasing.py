import pytest

from steermoe.decoding.biasing import _swapped, _tries
from steermoe.models.llm.context import Context, Neighbour
from steermoe.options import DecodeOptions
from steermoe.text.normalize import in_script


def tried(text, *keywords, said=()):
    return [_swapped(text, [swap]) for swap in _tries(text, Context(past=tuple(said), keywords=keywords))]


@pytest.mark.parametrize(
    ("text", "keyword", "wanted"),
    [
        ("I met Catherine, twice.", "Kathryn", "I met Kathryn, twice."),
        ("It is Catherine's.", "Kathryn", "It is Kathryn's."),
        ("Then Gwyn Plain left.", "Gwynplaine", "Then Gwynplaine left."),
        ("Cooper Netties is down.", "kubernetes", "Kubernetes is down."),
        ("他是福建普田人。", "莆田", "他是福建莆田人。"),
    ],
)
def test_a_keyword_is_tried_where_something_sounds_like_it(text, keyword, wanted):
    assert wanted in tried(text, keyword)


def test_and_nowhere_else():
    assert tried("The budget meeting has moved.", "Zorblax", "Quindle", "莆田") == tried("", "Kathryn") == []
    assert tried("I met Kathryn and left.", "Kathryn", "Catherine") == []


def test_only_a_confident_neighbour_lends_its_names():
    assert tried("Ask Randall.", said=[Neighbour("It was Randal.")]) == ["Ask Randal."]
    assert tried("Ask Randall.", said=[Neighbour("It was Randal.", confidence=0.5)]) == []


def test_mandarin_is_simplified_unless_asked_and_japanese_is_left_alone():
    assert [in_script("學习", "zh", traditional) for traditional in (False, True)] == ["学习", "學習"]
    assert in_script("學習", "ja", False) == "學習"
    asked = [{}, {"language": "zh-TW"}, {"script": "traditional"}, {"language": "zh_Hant", "script": "simplified"}]
    assert [DecodeOptions(**options).traditional for options in asked] == [False, True, True, False]


@pytest.mark.parametrize("keyword", ["C++", "C#", ".NET", "U.S.", "Acme Inc."])
def test_a_keyword_with_signs_is_not_doubled(keyword):
    assert tried(f"I like {keyword} very much.", keyword) == []


def test_a_keyword_joins_no_sentences_and_keeps_its_script():
    assert tried("Ask Kathryn. Lee was out.", "Kathryn Lee") != ["Ask Kathryn Lee was out."]
    assert in_script("郁達夫的书", "zh", True, ["郁達夫"]) == "郁達夫的書"
