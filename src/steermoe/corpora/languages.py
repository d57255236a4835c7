"""Languages as corpora give them: by code, or by English name."""

import re

from steermoe.errors import SteerMoEError
from steermoe.text.languages import language_code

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


def code_of(language: str) -> str:
    """`en-US`, `English` and `US English` are all `en`."""
    named = (NAMES[word] for word in re.findall(r"[a-z]+", language.lower()) if word in NAMES)
    code = next(named, language_code(language))
    if not re.fullmatch(r"[a-z]{2,3}", code):
        raise SteerMoEError(f"unknown language {language!r}; give --language one code, such as en")
    return code
