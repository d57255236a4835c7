"""How written words sound, roughly, in any script and without a lexicon."""

from collections.abc import Hashable
from functools import lru_cache

import regex
from anyascii import anyascii
from jellyfish import metaphone

from steermoe.text.normalize import written_words


@lru_cache(2**14)
def sound(text: str) -> tuple[str, str]:
    """Its Latin letters, so that Chinese homophones meet, and its Metaphone code, so that Kathryn meets Catherine."""
    letters = regex.sub(r"[^a-z0-9]", "", anyascii(text).lower())
    return letters, metaphone(letters)


def pronunciation(word: str) -> tuple[str, str]:
    """Its Metaphone code, with the vowels and the voiced stops, which that code does not tell apart.

    Words that share this sound the same, though some that sound the same do not share it.
    """
    letters, code = sound(word)
    return code, regex.sub("[^aeioudg]", "", letters.replace("y", "i"))


@lru_cache(2**14)
def homophone_key(text: str, is_name: bool) -> Hashable:
    """Its Metaphone code, its first vowel, and a last one unless that is e: the spellings of a name differ in the rest.

    Any other word must also have its vowels in the same places, which tells intranet from internet.
    """
    letters = regex.sub(r"(?:ie|ey|ee)$|\By", "i", regex.sub(r"(?<=[aeiou])h$", "", sound(text)[0]))
    key = metaphone(letters), regex.sub("[^aeiou]", "", letters)[:1], regex.sub("[^aiou]", "", letters[-1:])
    return key if is_name else (*key, *map(len, regex.split("[aeiou]+", letters.removesuffix("e"))[1:]))


def runs(text: str, most: int) -> list[str]:
    """Every run of up to `most` words."""
    words = [word[0] for word in written_words(text)]
    return [" ".join(words[start : start + count]) for start in range(len(words)) for count in range(1, most + 1)]


def homophone_keys(text: str) -> set[Hashable]:
    """Of each word, and of each two in a row, since a recogniser may split a word that it does not know."""
    return {homophone_key(run, is_name) for run in runs(text, 2) if sound(run)[1] for is_name in (False, True)}


def has_homophone(word: str, keys: set[Hashable]) -> bool:
    """Among the words with these `homophone_keys`."""
    return homophone_key(word, word.istitle()) in keys
