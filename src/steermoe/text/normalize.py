"""The one normaliser: what is left of a transcript when only its words count."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cache

import regex
from opencc import OpenCC
from unicode_rbnf import FormatPurpose, RbnfEngine
from whisper_normalizer.english import EnglishTextNormalizer

NORMALIZER = "steermoe-1"  # Any change to what `tokens` returns needs a new name.

_BY_CHARACTER = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(rf"[{_BY_CHARACTER}]|[^\s{_BY_CHARACTER}]+")
_UNSPACED = _BY_CHARACTER.replace(r"\p{Hangul}", "")
_WRITTEN = regex.compile(rf"\p{{P}}*(?=[{_UNSPACED}])\X[\p{{P}}--\p{{Ps}}--\p{{Pi}}]*|[^\s{_UNSPACED}]+", regex.V1)
_CHARACTER = regex.compile(rf"[{_BY_CHARACTER}]")
_NEEDLESS_SPACE = regex.compile(rf"(?<=[{_BY_CHARACTER}]) | (?=[{_BY_CHARACTER}])")
_NUMBER = regex.compile(r"(?P<digits>[1-9][0-9]{0,2}(?:[.,][0-9]{3})+(?![0-9])|[0-9]{1,15})(?=(?P<year>年)?)")
_INVISIBLE = regex.compile(r"\p{Cf}")
_NOT_WORD = regex.compile(r"[^\p{L}\p{M}\p{N}]+")

_opencc = cache(OpenCC)


@cache
def _english() -> Callable[[str], str]:
    """Whisper's English normaliser as OpenAI released it, which is the library's without four rules of its own."""
    normalizer = EnglishTextNormalizer()
    for word in ("cause", "dunno", "kinda", "sorta"):
        del normalizer.replacers[rf"\b{word}\b"]
    return normalizer


@cache
def _speller(language: str | None) -> RbnfEngine | None:
    known = language in RbnfEngine.get_supported_languages()
    return RbnfEngine.for_language(language) if language and known else None


def _spell_numbers(text: str, speller: RbnfEngine) -> str:
    def spell(match: regex.Match[str]) -> str:
        digits = regex.sub(r"\D", "", match["digits"])
        purpose = FormatPurpose.YEAR if match["year"] and len(digits) == 4 else FormatPurpose.CARDINAL
        return f" {speller.format_number(int(digits), purpose).text} "

    return _NUMBER.sub(spell, text)


def tokens(text: str, language: str | None) -> list[str]:
    """The words of `text`; in scripts that are scored by character, its NFKC code points.

    English goes through Whisper's normaliser, which writes numbers as digits. In other languages
    digits are spelt out, combining marks are kept, and Chinese is simplified.
    """
    text = unicodedata.normalize("NFKC", text).replace("’", "'")
    if language == "en":
        return _TOKEN.findall(_english()(text))
    if speller := _speller(language):
        text = _spell_numbers(text, speller)
    if language != "ja" and not text.isascii():
        text = _opencc("t2s").convert(text)
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text).casefold())
    return _TOKEN.findall(_NOT_WORD.sub(" ", text))


def in_script(text: str, language: str | None, traditional: bool, names: Sequence[str] = ()) -> str:
    """Mandarin in one script, but for `names`. Whisper writes either, and Japanese shares many of the characters."""
    if language != "zh":
        return text
    found = [name for name in names if name in text]
    parts = regex.split(r"(\L<found>)", text, found=found) if found else [text]
    return "".join(part if part in found else _opencc("s2t" if traditional else "t2s").convert(part) for part in parts)


def written_words(text: str) -> list[regex.Match[str]]:
    """The words of `text` with their punctuation, or in scripts without spaces its characters."""
    return list(_WRITTEN.finditer(text))


def is_character(token: str) -> bool:
    """Whether `token` is of a script that is scored by character."""
    return bool(_CHARACTER.match(token))


def characters(words: list[str]) -> str:
    """Tokens as one string, with spaces only between words."""
    return _NEEDLESS_SPACE.sub("", " ".join(words))
