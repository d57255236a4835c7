"""The end of training: `joint`'s weights and the best way to decode, both from the validation clips."""

from collections.abc import Mapping, Sequence

import numpy as np

from steermoe.evaluation.parts import ALONE, MAIN, Reading, part_name, read_by_default, reader_parts
from steermoe.evaluation.scoring import count_errors, score_texts
from steermoe.manifest import Row
from steermoe.models.config import Evidence, Joint
from steermoe.models.network import Network

WEIGHTS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)


Texts = dict[str, str]  # by id


def _errors(rows: Sequence[Row], texts: Mapping[str, str]) -> int:
    return sum(count_errors(row.text or "", texts.get(row.id, ""), row.language)[0] for row in rows)


def _texts(readings: Mapping[str, Reading], part: str, weight: float | None = None) -> Texts:
    return {id: reading.text(part, weight) for id, reading in readings.items()}


def fit_weight(rows: Sequence[Row], readings: Mapping[str, Reading], *parts: str) -> float:
    """The weight with the fewest errors, averaged with its neighbours' so that a lucky one does not win."""
    errors = [sum(_errors(rows, _texts(readings, part, weight)) for part in parts) for weight in WEIGHTS]
    best = np.convolve(np.pad(errors, 1, mode="edge"), [1, 2, 1], mode="valid").argmin()
    return WEIGHTS[best] if errors[best] < errors[0] else 0.0


def _beats(rows: Sequence[Row], texts: Texts, other: Texts) -> bool:
    """Beyond doubt."""
    gap = score_texts(rows, texts, other).baseline
    return gap is not None and gap.interval[1] < 0


def fit_decoding(network: Network, rows: Sequence[Row], evidence: Evidence | None = None) -> dict[str, Texts]:
    """Settle `network.config`, and return each part's transcripts of `rows`, and those of the model as it is now."""
    config = network.config
    if not config.modes or not rows:
        return {}
    parts = reader_parts(config)
    first: Evidence = "audio" if evidence == "audio" and "draft + audio" in parts else "text"
    network.config = config.model_copy(update={"joint": Joint(evidence=first, text=max(WEIGHTS), audio=max(WEIGHTS))})
    readings = read_by_default(network, rows, [*parts, ALONE])

    def fitted(kind: Evidence) -> float:
        """The evidence that is in use has been read with context too."""
        own = f"draft + {kind}"
        return fit_weight(rows, readings, own, *[MAIN] * (kind == first)) if own in parts else 0.0

    # A weight that came with an unchanged draft is better founded than one from a few more clips.
    text, audio = config.joint.text or fitted("text"), fitted("audio")
    texts = {part: _texts(readings, part, audio if part.endswith("audio") else text) for part in parts}
    # Audio tokens cost more and favour the training data's languages, so they must win beyond doubt.
    wins = not evidence and "draft + audio" in texts and _beats(rows, texts["draft + audio"], texts["draft + text"])
    joint = Joint(evidence="audio" if wins else first, text=text, audio=audio)
    choices = [config.model_copy(update={"joint": joint, "decode": mode}) for mode in config.modes]
    best = min(choices, key=lambda choice: _errors(rows, texts[part_name(choice)]))
    # These are compared without context, which `joint`, the first, can still add.
    network.config = best if _beats(rows, texts[part_name(best)], texts[part_name(choices[0])]) else choices[0]
    if network.config.decode != config.decode or wins:
        readings = read_by_default(network, rows, [ALONE])
    main, alone = (_texts(readings, part, joint.weight) for part in (MAIN, ALONE))
    if _beats(rows, alone, main):
        network.config, main = network.config.model_copy(update={"context": "none"}), alone
    return texts | {MAIN: main}
