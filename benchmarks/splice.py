"""Turns that change language: a clip from each of two manifests, spliced with a tenth of a second between them.

    python benchmarks/splice.py mandarin/test.jsonl librispeech/test.jsonl spliced 60
    steermoe evaluate spliced/test.jsonl --language auto --output spliced/report
    python benchmarks/splice.py spliced

The last command counts the halves that were dropped or translated: those with under half of their script's tokens.
"""

import sys
from pathlib import Path

import numpy as np
from degrade import write_wav

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.manifest import Labels, Row, read_manifest, read_rows
from steermoe.text.normalize import is_character, tokens

PAUSE = np.zeros(SAMPLE_RATE // 10, np.float32)
LONGEST = 10  # seconds of a half


def splice(first: str, second: str, output: Path, count: int) -> None:
    output.mkdir(parents=True, exist_ok=True)
    sides = [[row for row in read_manifest(path) if (row.duration or 0) < LONGEST] for path in (first, second)]
    with (output / "test.jsonl").open("w", encoding="utf-8") as manifest:
        for index in range(count):
            one, other = [side[index * len(side) // count] for side in sides][:: (-1) ** index]
            write_wav(
                output / f"{index}.wav", np.concatenate([one.read(30), PAUSE, other.read(30)]), "pcm_s16le", SAMPLE_RATE
            )
            manifest.write(Row(audio=f"{index}.wav", text=f"{one.text} {other.text}", language=one.language).line())


def count_lost(folder: Path) -> None:
    found = {row.id: row.text or "" for row in read_rows(folder / "report/hypotheses.jsonl", Labels)}

    def count(text: str, script: bool) -> int:
        return sum(is_character(token) == script for token in tokens(text, None))

    rows = read_manifest(folder / "test.jsonl")
    lost = [
        row.id
        for row in rows
        for script in (True, False)
        if 2 * count(found[row.id], script) < count(row.text or "", script)
    ]
    print(f"{len(lost)} of {2 * len(rows)} halves lost", *lost)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        count_lost(Path(sys.argv[1]))
    else:
        splice(sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
