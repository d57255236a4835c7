"""Giving a bare reference the case and punctuation of the teacher's transcript."""

import regex
from rapidfuzz.distance import Levenshtein

from steermoe.text.languages import UNSPACED
from steermoe.text.normalize import tokens

_PUNCTUATION = regex.compile(r"[^\P{P}'’-]")
_STOPS = ".,?!;:。，、？！；：।،؟"
_ENDING = regex.compile(rf"([{_STOPS}]*)[\p{{P}}\s]*$")
_PIECES = regex.compile(r"[^\s-]+-*\s*")  # a hyphenated word is several, as it is in bare references
_TURKIC = str.maketrans("Iİ", "ıi")


def is_bare(text: str) -> bool:
    """In one case or none, and without punctuation."""
    return text in (text.lower(), text.upper()) and not _PUNCTUATION.search(text)


def restyle(reference: str, teacher: str, language: str | None) -> str:
    """The reference's words, written as the teacher writes."""
    if language in UNSPACED:
        return _punctuate(reference, teacher)
    words, styled = _lower(reference, language).split(), _PIECES.findall(teacher + " ")
    styled = [_lower(piece, language) for piece in styled] if teacher.isupper() else styled
    text = ""
    for ours, theirs in _runs(words, styled, language):
        if not ours:
            text = regex.sub(r"(?<=\w)[ -]+$", _ending(theirs[-1]) + " ", text)
        elif _same_words(ours, theirs, language):
            text += "".join(theirs)
        elif not theirs:  # the sentence goes on, where the teacher had ended it
            text = regex.sub(r"(?<!\b[DM]r?s?)[.?!] $", " ", text) + " ".join(ours) + " "
        else:
            models = theirs if len(theirs) == len(ours) else _ends(theirs, len(ours))
            text += "".join(map(_dress, ours, models))
    text = regex.sub(r"(?<=[\p{Cased}\d])[,;:-]?$", ".", text.strip(), count=1)
    if language == "en":
        text = regex.sub(r"\bi\b(?!\.\w)", "I", text)
    return regex.sub(r"(?<=^\p{P}*)\p{Ll}", lambda first: first[0].upper(), text)


def _punctuate(reference: str, teacher: str) -> str:
    """In a script without spaces: each of the teacher's stops goes after the character that faces its own."""
    pieces = regex.findall(r"[^\p{P}\s][\p{P}\s]*", teacher)
    symbols = list(reference)
    for edit in Levenshtein.opcodes(reference, [piece[0] for piece in pieces]):
        if edit.tag in ("equal", "replace"):
            for offset, piece in enumerate(pieces[edit.dest_start : edit.dest_end]):
                symbols[edit.src_start + offset] += _ending(piece)
    return "".join(symbols)


def _lower(text: str, language: str | None) -> str:
    return (text.translate(_TURKIC) if language in ("az", "tr") else text).lower()


def _key(word: str, language: str | None) -> str:
    return _lower(regex.sub(r"[\p{P}\s]", "", word), language)


def _ending(piece: str) -> str:
    found = _ENDING.search(piece)
    return found[1] if found else ""


def _runs(words: list[str], styled: list[str], language: str | None) -> list[tuple[list[str], list[str]]]:
    """Both texts cut into facing runs: single words that agree, and whole stretches that do not."""
    runs: list[tuple[list[str], list[str]]] = []
    ours = theirs = 0
    keys = [[_key(word, language) for word in side] for side in (words, styled)]
    for block in Levenshtein.opcodes(keys[0], keys[1]).as_matching_blocks():
        if (ours, theirs) != (block.a, block.b):
            runs.append((words[ours : block.a], styled[theirs : block.b]))
        runs += [([words[block.a + i]], [styled[block.b + i]]) for i in range(block.size)]
        ours, theirs = block.a + block.size, block.b + block.size
    return runs


def _same_words(ours: list[str], theirs: list[str], language: str | None) -> bool:
    """Also "Mr." for "mister" and "20" for "twenty"; but not by losing a word that the normaliser ignores."""
    written = "".join(theirs)
    if " ".join(ours) == _lower(written.rstrip(" ,."), language):
        return True
    counted = all(tokens(word, language) for word in ours + theirs)
    return counted and tokens(" ".join(ours), language) == tokens(written, language)


def _dress(word: str, model: str) -> str:
    """`word` with the capital and the stop that `model` has."""
    named = regex.match(r"\p{P}*(?!I\b)\p{Lu}", model)
    return f"{word.capitalize() if named else word}{_ending(model)} "


def _ends(theirs: list[str], count: int) -> list[str]:
    """`count` models for words without a partner each: the stretch's first capital and its last stop."""
    models = [_ENDING.sub("", theirs[0]), *[""] * (count - 1)]
    models[-1] += _ending(theirs[-1])
    return models
