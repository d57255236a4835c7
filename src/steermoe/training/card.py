"""The card that a trained model gets."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from steermoe.models.model import SteerMoE
from steermoe.training.corpus import Clip
from steermoe.training.recipe import Recipe


def model_card(model: SteerMoE, recipe: Recipe, train: Sequence[Clip], results: str) -> str:
    shape = model.config.architecture
    bases = " and ".join(f"`{base.id}`" for base in (shape.encoder, shape.llm) if base)
    languages = ", ".join(sorted({clip.language for clip in train if clip.language})) or "not given"
    hours = sum(clip.seconds for clip in train) / 3600
    # A card is published with its model, so it names the manifests without their folders.
    settings = recipe.model_dump(exclude_defaults=True, exclude={"run": True, "data": {"train", "valid", "dev"}})
    manifests = ", ".join(f"`{Path(path).name}`" for path in recipe.data.train)
    return f"""---
library_name: steermoe
pipeline_tag: automatic-speech-recognition
---

# A steermoe model

{model.aligner.size:,} trained parameters for the frozen {bases}.
It decodes with: {", ".join(model.config.modes) or "nothing; it answers questions"}.
Trained on {len(train)} clips ({hours:.2f} h) from {manifests}. Languages: {languages}.

## Validation

```
{results or "No clips were held out."}
```

## Recipe

```yaml
{yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)}```
"""


def unchanged_card(results: str) -> str:
    """For a run that hands back its start."""
    return f"# A steermoe model\n\nThe start of a training run, unchanged.\n\n```\n{results}\n```\n"
