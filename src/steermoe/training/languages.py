"""Fitting the language probe, once the encoder has stopped moving."""

import random
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from steermoe.decoding.turns import Turn, map_turns, read_clips
from steermoe.manifest import Row
from steermoe.models.language_id import LanguageProbe
from steermoe.models.network import Network

FEWEST = 20  # clips of a language, for it to be learnt


def fit_languages(network: Network, spoken: Sequence[tuple[Row, str | None]], most: int, seed: int) -> None:
    """On `most` rows of each language. With under two languages there is nothing to tell apart."""
    by_language = defaultdict(list)
    for row, language in random.Random(seed).sample(list(spoken), len(spoken)):
        by_language[language].append(row)

    def listen(turns: list[Turn]) -> list[Tensor]:
        return list(network.mean_frames(network.encode([turn.samples for turn in turns])))

    features = {}
    for code in network.head.languages:
        heard = map_turns(network, listen, read_clips(network, by_language[code][: max(most, FEWEST)], None))
        if len(own := [clip for clip in heard if isinstance(clip, Tensor)]) >= FEWEST:
            features[code] = torch.stack(own)
    if len(features) > 1:
        network.aligner.language = LanguageProbe(len(features), network.encoder.width)
        network.aligner.language.fit(list(features.values()))
        network.config = network.config.model_copy(update={"languages": tuple(features)})
