"""Giving a bare reference the case and punctuation of the teacher's transcript."""

import regex
from rapidfuzz.distance import Levenshtein

from steermoe.data.normalize import tokens

_PUNCTUATION = regex.compile(r"[^\P{P}'’-]")
_WORD = regex.compile(r"(?P<lead>\p{P}*)(?P<core>.*?)(?P<trail>\p{P}*)")
_PIECES = regex.compile(r"[^\s-]+-*\s*")  # a hyphenated word is several, as it is in bare references


def is_bare(text: str) -> bool:
    """All in one case, and without punctuation."""
    return (text.isupper() or text.islower()) and not _PUNCTUATION.search(text)


def _key(word: str) -> str:
    return regex.sub(r"[\p{P}\s]", "", word).lower()


def _same_words(ours: str, theirs: str, language: str | None) -> bool:
    return ours == theirs.rstrip(" ,.").lower() or tokens(ours, language) == tokens(theirs, language)


def _dress(word: str, model: str) -> str:
    """`word` with the capital and the punctuation that `model` has."""
    parts = _WORD.fullmatch(model.strip())
    assert parts is not None
    named = parts["core"][:1].isupper() and parts["core"] != "I"
    trail = parts["trail"].strip("'-")
    return f"{parts['lead'].strip(chr(39))}{word.capitalize() if named else word}{trail} "


def restyle(reference: str, teacher: str, language: str | None) -> str:
    """The reference's words, written as the teacher writes."""
    teacher = teacher.lower() if teacher.isupper() else teacher
    words, styled = reference.lower().split(), _PIECES.findall(teacher + " ")
    text = ""
    for ours, theirs in _runs(words, styled):
        if not ours:
            ending = _WORD.fullmatch("".join(theirs).strip())
            if ending and text and not _PUNCTUATION.match(text.rstrip()[-1]):
                text = text.rstrip(" -") + ending["trail"].strip("'-") + " "
        elif _same_words(" ".join(ours), "".join(theirs), language):
            text += "".join(theirs)  # also "Mr." for "mister" and "20" for "twenty"
        else:
            text = text if theirs else regex.sub(r"(?<!\b[DM]r?s?)[.?!] $", " ", text)  # the sentence goes on
            models = theirs if len(theirs) == len(ours) else _ends(theirs, len(ours))
            text += "".join(map(_dress, ours, models))
    text = regex.sub(r"(?<=\w)[,;:-]?$", ".", text.strip(), count=1)
    if language == "en":
        text = regex.sub(r"\bi\b(?!\.\w)", "I", text)
    return regex.sub(r"(?<=^\p{P}*)\p{Ll}", lambda first: first[0].upper(), text)


def _runs(words: list[str], styled: list[str]) -> list[tuple[list[str], list[str]]]:
    """Both texts cut into facing runs: single words that agree, and whole stretches that do not."""
    runs: list[tuple[list[str], list[str]]] = []
    ours = theirs = 0
    for block in Levenshtein.opcodes([*map(_key, words)], [*map(_key, styled)]).as_matching_blocks():
        if (ours, theirs) != (block.a, block.b):
            runs.append((words[ours : block.a], styled[theirs : block.b]))
        runs += [([words[block.a + i]], [styled[block.b + i]]) for i in range(block.size)]
        ours, theirs = block.a + block.size, block.b + block.size
    return runs


def _ends(theirs: list[str], count: int) -> list[str]:
    """`count` models for words without a partner each: the stretch's first capital and last punctuation."""
    models = ["x"] * count
    if theirs:
        models[0] = regex.sub(r"\p{P}*\s*$", "", theirs[0])
        models[-1] += regex.sub(r"^.*?(\p{P}*)\s*$", r"\1", theirs[-1])
    return models
