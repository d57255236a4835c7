"""Join a manifest's clips into strings of three to five by one speaker.

    python benchmarks/strings.py digits/train.jsonl strings/train --rounds 4

Each round uses every clip once. The rows get no language, since the English normaliser would make one number of a
string of digits; give `--language en` to decode them.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from degrade import write_wav

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.manifest import Row, read_manifest

LENGTHS = (3, 4, 5)
PAUSE = np.zeros(SAMPLE_RATE // 20, np.float32)


def strings(rows: list[Row], random: np.random.Generator) -> Iterator[list[Row]]:
    speakers = defaultdict(list)
    for index in random.permutation(len(rows)):
        speakers[rows[index].speaker].append(rows[index])
    for left in speakers.values():
        while left:
            length = random.choice(LENGTHS)
            yield left[:length]
            del left[:length]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("output", type=Path, help="a folder for the audio; the manifest goes beside it")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    rows, random = read_manifest(arguments.manifest), np.random.default_rng(0)
    clips = {row.id: row.read(30) for row in rows}
    with arguments.output.with_suffix(".jsonl").open("w", encoding="utf-8") as manifest:
        for index, string in enumerate(s for _ in range(arguments.rounds) for s in strings(rows, random)):
            samples = np.concatenate([part for row in string for part in (clips[row.id], PAUSE)])
            write_wav(arguments.output / f"{index}.wav", samples, "pcm_s16le", SAMPLE_RATE)
            audio, text = f"{arguments.output.name}/{index}.wav", " ".join(row.text or "" for row in string)
            manifest.write(Row(utt_id=str(index), audio=audio, text=text, speaker=string[0].speaker).line())
