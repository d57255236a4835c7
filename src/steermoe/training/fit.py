"""The end of training: `joint`'s weights and the best way to decode, both from the validation clips."""

from collections.abc import Mapping, Sequence

import numpy as np

from steermoe.data.manifest import Row
from steermoe.evaluation.parts import Readings, part_name, read_all_ways, transcripts_by_part
from steermoe.evaluation.scoring import count_errors, score_texts
from steermoe.model.config import Joint
from steermoe.model.network import Network
from steermoe.options import DecodeOptions

WEIGHTS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)


def fit_weight(rows: Sequence[Row], readings: Mapping[str, Readings], evidence: str) -> float:
    """The weight with the fewest errors, averaged with its neighbours' so that a lucky one does not win."""
    errors = np.zeros(len(WEIGHTS))
    for row in rows:
        found = readings[row.id]
        if evidence in found.scores:
            counts = {h.text: count_errors(row.text or "", h.text, row.language)[0] for h in found.beam}
            errors += [counts[found.chosen(evidence, weight)] for weight in WEIGHTS]
    best = np.convolve(np.pad(errors, 1, mode="edge"), [1, 2, 1], mode="valid").argmin()
    return WEIGHTS[best] if errors[best] < errors[0] else 0.0


def _errors(rows: Sequence[Row], texts: Mapping[str, str]) -> int:
    return sum(count_errors(row.text or "", texts[row.id], row.language)[0] for row in rows)


def fit_decoding(network: Network, rows: Sequence[Row]) -> dict[str, dict[str, str]]:
    """Settle `network.config`, and return each part's transcripts of `rows`."""
    modes = network.config.modes
    if not modes or not rows:
        return {}
    readings = read_all_ways(network, rows, DecodeOptions())
    # A weight that came with an unchanged draft is better founded than one from a few more clips.
    text = network.config.joint.text or fit_weight(rows, readings, "text")
    joint = Joint(text=text, audio=fit_weight(rows, readings, "audio"))
    network.config = network.config.model_copy(update={"joint": joint})
    texts = transcripts_by_part(network, readings)
    # Audio tokens cost more and favour the training data's languages, so they must win beyond doubt.
    if "draft + audio" in texts:
        gap = score_texts(rows, texts["draft + audio"], texts["draft + text"]).baseline
        if gap and gap.interval[1] < 0:
            joint = joint.model_copy(update={"evidence": "audio"})
    configs = [network.config.model_copy(update={"joint": joint, "decode": mode}) for mode in modes]
    network.config = min(configs, key=lambda config: _errors(rows, texts[part_name(config)]))
    return texts
