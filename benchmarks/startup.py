"""Time and peak memory up to the first batch of a run on a manifest of a million rows. No weights are loaded.

python benchmarks/startup.py
"""

import json
import resource
import shutil
import tempfile
import time
from pathlib import Path

from steermoe.runtime.placement import Placement
from steermoe.training.build import build_model
from steermoe.training.corpus import read_corpus
from steermoe.training.examples import Planner
from steermoe.training.recipe_files import read_recipe

ROWS = 1_000_000
SAMPLE = Path(__file__).parents[1] / "samples/meeting.opus"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(SAMPLE, folder)
        manifest = Path(folder) / "train.jsonl"
        with manifest.open("w", encoding="utf-8") as file:
            for index in range(ROWS):
                text = f"This is sentence {index}, which is about as long as what one says in ten seconds or so."
                row = {"utt_id": f"clip-{index}", "audio": SAMPLE.name, "duration": 2 + index % 1800 / 100}
                print(json.dumps(row | {"text": text, "language": "en", "session": index // 100}), file=file)
        began = time.monotonic()
        recipe = read_recipe("base", data={"train": [str(manifest)], "crops": 0, "holdout": 1e-4})
        model = build_model(recipe, Placement.without_weights())
        clips, _ = read_corpus(model, recipe)
        next(Planner(model, clips, recipe.augment, recipe.data.balance).epoch([0], 60))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{len(clips)} clips: {time.monotonic() - began:.0f} s, {peak:.2f} GB")
