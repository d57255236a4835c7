"""Model folders of earlier formats, read as today's. Nothing on disk is changed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from steermoe.models.config import FORMAT
from steermoe.models.language_id import LanguageIdentifier

LAST_WITH_PROBE = 3  # later formats keep their language identifier in a file of its own


def current_config(config: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 to 3 had one weight for each kind of evidence, under `joint`."""
    if config["format"] >= 4:
        return config
    joint = config.get("joint", {})
    rescorer = {kind: _weights(joint.get(kind, 0.0)) for kind in ("text", "audio")}
    rescorer_keys = {**rescorer, "evidence": joint.get("evidence", "text"), "margin": 4.5}
    return {key: value for key, value in config.items() if key != "joint"} | {
        "format": FORMAT,
        "rescorer": rescorer_keys,
    }


def _weights(llm: float) -> dict[str, float]:
    """The nearest to how those formats were decoded: context counted 1.3 times, and long hypotheses got a bonus."""
    return {"llm": llm, "context": 0.3 * llm, "length": 2.0 * llm, "names": 1.0}


def split_probe(tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Format 3 kept a language probe among the aligner's tensors. Returns the aligner's own, and the probe's."""
    probe = {name.removeprefix("language."): tensor for name, tensor in tensors.items() if name.startswith("language.")}
    return {name: tensor for name, tensor in tensors.items() if not name.startswith("language.")}, probe


def identifier_from_probe(
    probe: dict[str, Tensor], languages: Sequence[str], unfitted: LanguageIdentifier
) -> dict[str, Tensor]:
    """The same discriminant, with weights that give about the choices that format 3 made with it."""
    known = torch.tensor([unfitted.classes.index(code) for code in languages])
    weights = {"scale": 20.0, "threshold": 0.2, "half_time": 0.5, "trust": 1.0, "switch_cost": 3.1}
    return unfitted.state_dict() | probe | {"known": known} | {name: torch.tensor(w) for name, w in weights.items()}
