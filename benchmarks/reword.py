"""Print a manifest of sounds again, with questions that no shipped recipe trains on.

python benchmarks/reword.py sounds-test.jsonl > reworded.jsonl
"""

import sys
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from steermoe.manifest import read_manifest

WORDINGS = [
    "Which noise is audible here?",
    "Could you say what I just played you?",
    "What's causing this racket?",
    "In a word or two, what does the tape capture?",
    "My microphone picked something up. What was it?",
    "Recognise the acoustic event.",
    "What does it sound like?",
    "Who or what can be heard?",
]

if __name__ == "__main__":
    for row, question in zip(read_manifest(Path(sys.argv[1]).resolve()), cycle(WORDINGS), strict=False):
        print(replace(row, question=question).line(), end="")
