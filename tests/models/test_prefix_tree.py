from functools import reduce

import pytest

from steermoe.models.prefix_tree import Match, prefix_tree


def after(text, **phrases):
    tree = prefix_tree((phrase.encode(), bonus) for phrase, bonus in phrases.items())
    return reduce(Match.then, text.encode(), tree)


def test_an_unfinished_phrase_leads_the_search_on_and_earns_nothing():
    begun = after("xab", abc=2)
    assert (begun.bonus, begun.final_bonus) == (4, 0)
    assert after("xabx", abc=2).bonus == 0
    assert bytes(begun.next_tokens) == b"ca"


@pytest.mark.parametrize(
    ("text", "phrases", "bonus"),
    [
        ("xabcx", {"abc": 2}, 6),
        ("abcabc", {"abc": 2}, 12),
        ("ababc", {"abc": 2}, 6),  # the token that breaks a match may begin the next
        ("abcx", {"abcd": 1, "ab": 1}, 2),  # the shorter phrase was whole
        ("abcd", {"abcd": 1, "ab": 1}, 4),  # and is not counted twice
        ("abd", {"abc": 3, "abd": 1}, 3),
        ("abcd", {"abc": 1, "cd": 1}, 3),  # a token belongs to one phrase
    ],
)
def test_whole_phrases_earn_their_bonus_for_each_token(text, phrases, bonus):
    assert after(text, **phrases).final_bonus == after(text + "x", **phrases).bonus == bonus
