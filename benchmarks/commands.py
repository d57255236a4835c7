"""Every command, and the Python interface, on a small input and on ten times as much. `serving.py` has the server.

    python benchmarks/commands.py czech/test.jsonl --clips 8 [--only transcribe ask]

Each is a whole process with the shipped model, so the small input mostly shows start-up.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from degrade import write_wav
from speed import measure

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.manifest import Row, read_manifest

LOOP = "import steermoe, sys; model = steermoe.load(); [model.transcribe(path) for path in sys.argv[1:]]"
MANY = "import steermoe, sys; list(steermoe.load().transcribe_many(sys.argv[1:]))"


def commands(rows: list[Row], folder: Path) -> dict[str, list[str]]:
    """With their inputs, which are written into `folder`."""
    (corpus := folder / "corpus").mkdir(parents=True)
    manifest, joined, files = str(folder / "rows.jsonl"), str(folder / "joined.wav"), [row.audio for row in rows]
    Path(manifest).write_text("".join(row.line() for row in rows), encoding="utf-8")
    write_wav(Path(joined), np.concatenate([np.pad(row.read(60), 4000) for row in rows]), "pcm_s16le", SAMPLE_RATE)
    for index, row in enumerate(rows):
        (corpus / f"{index}{Path(row.audio).suffix}").write_bytes(Path(row.audio).read_bytes())
        (corpus / f"{index}.txt").write_text(row.text or "", encoding="utf-8")
    training = ["train", "adapt", "--train", manifest, "--output", str(folder / "run")]
    listed = {
        "transcribe, a manifest": ["transcribe", manifest],
        "transcribe, one recording": ["transcribe", joined],
        "transcribe, as srt with speakers": ["transcribe", joined, "--format", "srt", "--speakers"],
        "ask": ["ask", "What is this about?", "--audio", joined, "--max-tokens", "64"],
        "evaluate": ["evaluate", manifest, "--output", str(folder / "report")],
        "score": ["score", manifest, manifest],
        "prepare": ["prepare", "folder", str(corpus), "--output", str(folder / "prepared.jsonl")],
        "inspect": ["inspect", manifest, "--picture", str(folder / "experts.png")],
        "train, a dry run": [*training, "--dry-run"],
        "train, one epoch": [*training, "stages.adapt.epochs=1"],
    }
    python = {"Python, transcribe_many": ["-c", MANY, *files], "Python, transcribe in a loop": ["-c", LOOP, *files]}
    return {name: ["-m", "steermoe", *words] for name, words in listed.items()} | python


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--clips", type=int, default=8, help="of the small input")
    parser.add_argument("--only", nargs="+", default=[""], help="the beginnings of the names to time")
    given = parser.parse_args()
    rows = read_manifest(given.manifest.resolve())
    with tempfile.TemporaryDirectory() as name:
        folder, sizes = Path(name), (given.clips, 10 * given.clips)
        small, large = (commands(rows[:size], folder / str(size)) for size in sizes)
        print(*(f"{size} clips, {sum(row.duration or 0 for row in rows[:size]):.0f} s" for size in sizes), sep="; ")
        print(f"--help: {measure(['-m', 'steermoe', '--help'], folder / 'out')[0]:.2f} s")
        for label in (label for label in small if label.startswith(tuple(given.only))):
            found = [measure(own[label], folder / "out") for own in (small, large)]
            print(f"{label:<34}", *(f"{seconds:6.1f} s {peak:5.2f} GB" for seconds, peak in found), flush=True)
