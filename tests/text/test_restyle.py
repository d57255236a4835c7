import pytest
from hypothesis import given
from hypothesis import strategies as st

from steermoe.text.normalize import tokens
from steermoe.text.restyle import is_bare, restyle


@pytest.mark.parametrize(
    ("reference", "teacher", "expected"),
    [
        ("HELLO THERE JOHN", "Hello there, John!", "Hello there, John!"),
        ("MISTER HALE PAID TWENTY POUNDS", "Mr. Hale paid £20.", "Mr. Hale paid £20."),
        ("MEET GEORGE GATHERCOLE HE SAID", "Meet George Gatherkel, he said.", "Meet George Gathercole, he said."),
        ("MY SELF RESPECT IS GONE", "My self-respect is gone.", "My self-respect is gone."),
        ("um i think uh we should go", "I think we should go.", "Um I think uh we should go."),
        ("uh", "", "Uh."),
        ("hello there", "Hello (music) there.", "Hello there."),
        ("IT IS OVER", "It is over now.", "It is over."),
        ("IT IS ALL OVER NOW", "It is over.", "It is all over now."),
        ("AND I KNOW I'M LATE", "", "And I know I'm late."),
    ],
)
def test_the_references_words_in_the_teachers_style(reference, teacher, expected):
    assert restyle(reference, teacher, "en") == expected


@given(
    st.lists(st.sampled_from(["SEA", "SHIP", "SAIL", "MAST"]), min_size=1, max_size=8),
    st.lists(st.sampled_from(["Sea,", "ship.", "sail", "wind?", "well-", '"Oh"', "..."]), max_size=8),
)
def test_the_words_never_change(words, styled):
    reference = " ".join(words)
    assert tokens(restyle(reference, " ".join(styled), None), None) == tokens(reference, None)


def test_only_bare_references_are_restyled():
    assert all(map(is_bare, ["IT'S ME", "zero", "你好"]))
    assert not any(map(is_bare, ["It is me", "yes, me", "你好。"]))


def test_other_scripts():
    assert restyle("IŞIK İÇİN", "Işık için.", "tr") == "Işık için."
    assert restyle("你好我今天打电话", "你好，我金天打電話。", "zh") == "你好，我今天打电话。"
