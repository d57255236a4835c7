"""Do keywords mend rare names, and do those that were not said stay out?

    python benchmarks/keywords.py librispeech/test.jsonl /usr/share/dict/words [MODEL]

The keywords are the references' words that the dictionary lacks in lower case: most are names. Every clip that
has one is given the whole list and twenty invented names, so most of its keywords are not said in it. Then every
twelfth clip is timed without keywords, and with a thousand words of the dictionary that are in no reference.
"""

import random
import re
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import steermoe
from steermoe.evaluation.scoring import count_errors, score_texts
from steermoe.manifest import Row, read_manifest

INVENTED = [first + last for first in ("Mor", "Tel", "Bran", "Sor") for last in ("dith", "vane", "wick", "lory", "den")]


def words(text: str | None) -> Counter[str]:
    return Counter(re.findall(r"[a-z']+", re.sub(r"'s\b", "", (text or "").lower())))


def rare_names(rows: list[Row], dictionary: Path) -> set[str]:
    known = set(dictionary.read_text(encoding="utf-8").split())
    return {word for row in rows for word in words(row.text) if word not in known and word.isalpha() and len(word) > 3}


def unrelated(model: steermoe.Model, rows: list[Row], dictionary: Path) -> None:
    said = {word for row in rows for word in words(row.text)}
    listed = re.findall(r"^[A-Za-z]{4,}$", dictionary.read_text(encoding="utf-8"), re.MULTILINE)
    thousand = random.Random(0).sample([word for word in listed if word.lower() not in said], 1000)
    rows = [replace(row, session=None) for row in rows[::12]]
    for keywords in ([], thousand):
        began = time.process_time()
        texts = {found.id: found.text for found in model.transcribe_many(rows, keywords=keywords)}
        score, took = score_texts(rows, texts), time.process_time() - began
        print(f"{len(keywords)} unrelated keywords: {score.errors} errors, {score.error_rate:.2%}, in {took:.0f} s")


if __name__ == "__main__":
    every, dictionary, model = read_manifest(sys.argv[1]), Path(sys.argv[2]), steermoe.load(*sys.argv[3:4])
    names = rare_names(every, dictionary)
    rows = [replace(row, session=None) for row in every if names & words(row.text).keys()]
    print(f"{len(names)} names, {sum(words(row.text)[name] for row in rows for name in names)} uses, {len(rows)} clips")
    for keywords in ([], [*map(str.capitalize, sorted(names)), *INVENTED]):
        texts = [found.text for found in model.transcribe_many(rows, keywords=keywords)]
        pairs = [(words(row.text), words(text)) for row, text in zip(rows, texts, strict=True)]
        missed = sum((said - found)[name] for said, found in pairs for name in names)
        unsaid = [name for said, found in pairs for name in found - said if name in names or name.title() in INVENTED]
        errors = sum(count_errors(row.text or "", text, "en")[0] for row, text in zip(rows, texts, strict=True))
        print(f"{len(keywords)} keywords: {missed} names wrong, {errors} errors in all; written and not said: {unsaid}")
    unrelated(model, every, dictionary)
