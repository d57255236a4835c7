"""How well does `--translate` do? It needs `pip install sacrebleu`.

    python benchmarks/translation.py dutch/test.jsonl default openai/whisper-small

translations.tsv holds the ids of 40 Dutch turns, each with a model-written English reference. The turns are heard
with no language given. Each model after the first is compared with the first, by a paired bootstrap.
"""

import argparse
from pathlib import Path

import numpy as np
from sacrebleu import corpus_chrf

import steermoe
from steermoe.manifest import read_manifest

SAMPLES = 500


def chrf(texts: list[str], references: list[str], turns: np.ndarray) -> float:
    return corpus_chrf([texts[turn] for turn in turns], [[references[turn] for turn in turns]]).score


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--references", type=Path, default=Path(__file__).with_name("translations.tsv"))
    arguments = parser.parse_args()
    english = dict(line.split("\t") for line in arguments.references.read_text(encoding="utf-8").splitlines())
    rows = [row for row in read_manifest(arguments.manifest) if row.id in english]
    references = [english[row.id] for row in rows]
    draws = [np.arange(len(rows)), *np.random.default_rng(0).integers(len(rows), size=(SAMPLES, len(rows)))]
    first = None
    for name in arguments.models:
        texts = [found.text for found in steermoe.load(name).transcribe_many(rows, language="auto", translate=True)]
        scores = np.array([chrf(texts, references, turns) for turns in draws])
        first = scores if first is None else first
        low, high = np.quantile((scores - first)[1:], [0.025, 0.975])
        print(f"{name}: chrF {scores[0]:.1f}; {scores[0] - first[0]:+.1f} [{low:+.1f}, {high:+.1f}]", flush=True)
