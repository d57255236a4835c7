"""Language codes as people write them."""

import re
from collections.abc import Collection
from typing import Literal

from steermoe.errors import SteerMoEError

_NAMES = """
    afrikaans af, albanian sq, amharic am, arabic ar, armenian hy, assamese as, azerbaijani az, bashkir ba, basque eu,
    belarusian be, bengali bn, bosnian bs, breton br, bulgarian bg, burmese my, cantonese yue, catalan ca, chinese zh,
    croatian hr, czech cs, danish da, dutch nl, english en, estonian et, faroese fo, filipino tl, finnish fi, french fr,
    galician gl, georgian ka, german de, greek el, gujarati gu, haitian ht, hausa ha, hawaiian haw, hebrew he, hindi hi,
    hungarian hu, icelandic is, indonesian id, italian it, japanese ja, javanese jw, kannada kn, kazakh kk, khmer km,
    korean ko, lao lo, latin la, latvian lv, lingala ln, lithuanian lt, luxembourgish lb, macedonian mk, malagasy mg,
    malay ms, malayalam ml, maltese mt, mandarin zh, maori mi, marathi mr, mongolian mn, nepali ne, norwegian no,
    nynorsk nn, occitan oc, pashto ps, persian fa, polish pl, portuguese pt, punjabi pa, romanian ro, russian ru,
    sanskrit sa, serbian sr, shona sn, sindhi sd, sinhala si, slovak sk, slovenian sl, somali so, spanish es,
    sundanese su, swahili sw, swedish sv, tagalog tl, tajik tg, tamil ta, tatar tt, telugu te, thai th, tibetan bo,
    turkish tr, turkmen tk, ukrainian uk, urdu ur, uzbek uz, vietnamese vi, welsh cy, yiddish yi, yoruba yo
"""
NAMES = dict(pair.split() for pair in _NAMES.split(","))
# ISO codes that Whisper spells otherwise.
ALIASES = {"eng": "en", "zho": "zh", "cmn": "zh", "fil": "tl", "iw": "he", "jv": "jw", "nb": "no"} | NAMES
UNSPACED = frozenset({"ja", "km", "lo", "my", "th", "yue", "zh"})

# Of Chinese, where a language tag says more than a decoder can be told: traditional characters, or Cantonese.
Variety = Literal["zh-Hant", "yue"]


def language_code(tag: str) -> str:
    """`EN` and `English` are `en`; `zh-CN` and `zh_Hans` are `zh`."""
    code = re.split(r"[-_]", tag.strip().lower())[0]
    return ALIASES.get(code, code)


def language_name(code: str) -> str:
    """In English and in lower case."""
    return next((name for name, own in NAMES.items() if own == code), code)


def language_codes(tags: str) -> str:
    """`zh-CN,English` is `zh,en`."""
    return ",".join(map(language_code, tags.split(",")))


def variety_of(tags: str | None) -> Variety | None:
    if "yue" in (codes := parse_languages(tags, None)) and "zh" not in codes:
        return "yue"
    return "zh-Hant" if re.search(r"zh[-_](tw|hk|hant)", tags or "", re.IGNORECASE) else None


def parse_languages(tags: str | None, known: Collection[str] | None) -> tuple[str, ...]:
    """The languages that a clip may be in, from `en` or `zh,en`. Empty means any. Without `known`, all codes pass."""
    if tags is None or language_code(tags) == "auto":
        return ()
    codes = tuple(dict.fromkeys(map(language_code, tags.split(","))))
    for code in codes:
        if known is not None and code not in known:
            raise SteerMoEError(f"unknown language {code!r}: choose from {', '.join(sorted(known))}")
    return codes
