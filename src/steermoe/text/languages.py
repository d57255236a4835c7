"""Language codes as people write them."""

import re
from collections.abc import Collection

from steermoe.errors import SteerMoEError

# ISO codes that Whisper spells otherwise, and the names of the two languages that are scored specially.
ALIASES = {
    "eng": "en",
    "english": "en",
    "chinese": "zh",
    "zho": "zh",
    "cmn": "zh",
    "fil": "tl",
    "iw": "he",
    "jv": "jw",
    "nb": "no",
}
UNSPACED = frozenset({"ja", "km", "lo", "my", "th", "yue", "zh"})


def language_code(tag: str) -> str:
    """`EN` is `en`; `zh-CN` and `zh_Hans` are `zh`."""
    code = re.split(r"[-_]", tag.strip().lower())[0]
    return ALIASES.get(code, code)


def parse_languages(tags: str | None, known: Collection[str] | None) -> tuple[str, ...]:
    """The languages that a clip may be in, from `en` or `zh,en`. Empty means any. Without `known`, all codes pass."""
    if tags is None or language_code(tags) == "auto":
        return ()
    codes = tuple(dict.fromkeys(map(language_code, tags.split(","))))
    for code in codes:
        if known is not None and code not in known:
            raise SteerMoEError(f"unknown language {code!r}: choose from {', '.join(sorted(known))}")
    return codes
