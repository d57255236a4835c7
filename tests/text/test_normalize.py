"""What `steermoe-1` means. If a pair here has to change, the normaliser needs a new name."""

import pytest

from steermoe.text.normalize import NORMALIZER, tokens

# The right sides are what openai-whisper 20250625 gives, faults included.
ENGLISH = [
    ("Mr. Hale won't pay twenty-one dollars.", "mister hale will not pay $21"),
    ("Um, the colour [noise] of the café (laughs)", "the color of the cafe"),
    ("the twenty third of May, nineteen eighty four", "the 23rd of may 1984"),
    ("It rose by 2,500, or three point five percent.", "it rose by 2500 or 3.5%"),
    ("Zero, zero, zero, seven.", "0007"),
    # Some releases of whisper-normalizer treat each of the rest otherwise.
    ("the cause of it", "the cause of it"),
    ("I dunno, kinda, sorta", "i dunno kinda sorta"),
    ("my father's car", "my father is car"),
    ("0007", "7"),
    ("0, 0, 0, 7", "0 0 0 7"),
    ("O Lord", "0 lord"),
    ("fifteen, nineteen forty", "151940"),
    ("(714) 555-6789", "555 6789"),
    ("at 3:30 p.m.", "at 3 30 p m"),
    ("12 Main St.", "12 main saint"),
    ("5 mm", "5"),
    ("one thousand million", "1000"),
    ("$1", "one"),
    ("1.5", "one.5"),
]

OTHER = [
    ("de", "Die Straße hat 21 Häuser!", "die strasse hat einundzwanzig häuser"),
    ("nl", "1.250 vissen", "duizendtweehonderdvijftig vissen"),
    ("fr", "L’an 71", "l an soixante et onze"),
    ("es", "¿Son 345?", "son trescientos cuarenta y cinco"),
    ("ru", "2000 лет", "две тысячи лет"),
    ("zh", "1984年有20個漢字", "一 九 八 四 年 有 二 十 个 汉 字"),
    ("ja", "漢字が３つ", "漢 字 が 三 つ"),
    ("th", "ไม่", "ไ ม ่"),
    ("hi", "दिन।", "दिन"),
    (None, "Room 0007, ＯＫ?", "room 0007 ok"),
    # Some releases of opencc or unicode-rbnf treat each of the rest otherwise.
    ("zh", "破坏", "破 坏"),
    ("zh", "牴觸", "抵 触"),
    ("cs", "1000", "tisíc"),
    ("sk", "100", "sto"),
    ("ro", "1000000", "un milion"),
    ("lt", "100000", "šimtas tūkstančių"),
]


def test_the_pairs_belong_to_this_name():
    assert NORMALIZER == "steermoe-1"


@pytest.mark.parametrize(("text", "expected"), ENGLISH)
def test_english_is_normalised_as_whisper_does_it(text, expected):
    assert tokens(text, "en") == expected.split()


def test_a_curly_apostrophe_counts_as_a_straight_one():
    assert tokens("She’s here, isn’t she?", "en") == ["she", "is", "here", "is", "not", "she"]


@pytest.mark.parametrize(("language", "text", "expected"), OTHER)
def test_other_languages_keep_their_tokens(language, text, expected):
    assert tokens(text, language) == expected.split()
