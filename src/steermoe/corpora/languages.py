"""Languages as corpora give them: by code, or by English name."""

import re

from steermoe.errors import SteerMoEError
from steermoe.text.languages import NAMES, language_code


def code_of(language: str) -> str:
    """`en-US`, `English` and `US English` are all `en`."""
    named = (NAMES[word] for word in re.findall(r"[a-z]+", language.lower()) if word in NAMES)
    code = next(named, language_code(language))
    if not re.fullmatch(r"[a-z]{2,3}", code):
        raise SteerMoEError(f"unknown language {language!r}; give --language one code, such as en")
    return code
