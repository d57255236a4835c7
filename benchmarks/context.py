"""What context does for a model, on each set and on all together: with no language given, and with each row's own.

    python benchmarks/context.py default {interviews,dutch,czech,librispeech}/test.jsonl

A gain is the share of the errors without context that go, with a paired bootstrap interval over rows.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import steermoe
from steermoe.evaluation.context import over_errors
from steermoe.evaluation.parts import ALONE, FOREIGN, Reading, read_parts
from steermoe.evaluation.scoring import count_errors, interval
from steermoe.manifest import Row, read_manifest
from steermoe.options import DecodeOptions

PARTS = {"auto": [ALONE, "both"], None: [ALONE, "past", "both", FOREIGN]}  # by the option `language`


def report(name: str, read: Sequence[tuple[Row, Reading]], parts: Sequence[str]) -> None:
    errors: Mapping[str, list[int]] = {
        part: [count_errors(row.text or "", own.text(part), row.language)[0] for row, own in read] for part in parts
    }
    brought = sum(over_errors(row, own.text(ALONE), own.text("both"), own.context) for row, own in read)
    print(f"{name}: {sum(errors[ALONE])} errors alone; over-error {brought / sum(errors['both']):.1%}")
    for part, base in [*((part, ALONE) for part in parts[1:]), *[("both", "past")] * ("past" in parts)]:
        low, high = interval([(before - now, before) for before, now in zip(errors[base], errors[part], strict=True)])
        gain = 1 - sum(errors[part]) / sum(errors[base])
        print(f"  {part} against {base}: {sum(errors[part])}, {gain:.1%} [{low:.1%}, {high:.1%}]", flush=True)


if __name__ == "__main__":
    core, pooled = steermoe.load(sys.argv[1]).core, {language: [] for language in PARTS}
    for path in map(Path, sys.argv[2:]):
        rows = [replace(row, session=row.session or row.id) for row in read_manifest(path)]
        for language, parts in PARTS.items():
            read = [*zip(rows, read_parts(core, rows, DecodeOptions(language=language), parts), strict=True)]
            pooled[language] += read
            report(f"{path.parent.name}, language {language or 'given'}", read, parts)
    for language, parts in PARTS.items():
        report(f"pooled, language {language or 'given'}", pooled[language], parts)
