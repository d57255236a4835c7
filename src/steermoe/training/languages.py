"""Fitting the language probe, once the encoder has stopped moving."""

import random
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from steermoe.data.manifest import Row
from steermoe.model.language import LanguageProbe
from steermoe.model.network import Network
from steermoe.recognition.turns import Turn, map_turns, read_clips

FEWEST = 20  # clips of a language, for it to be learnt


def fit_languages(network: Network, spoken: Sequence[tuple[Row, str | None]], most: int, seed: int) -> None:
    """On `most` rows of each language. With under two languages there is nothing to tell apart."""
    by_language = defaultdict(list)
    for row, language in random.Random(seed).sample(list(spoken), len(spoken)):
        by_language[language].append(row)
    languages = [code for code in network.head.languages if len(by_language[code]) >= FEWEST]
    if len(languages) < 2:
        return

    def listen(turns: list[Turn]) -> list[Tensor]:
        return list(network.mean_frames(network.encode([turn.samples for turn in turns])))

    def features(rows: Sequence[Row]) -> Tensor:
        found = map_turns(network, listen, read_clips(network, rows, None))
        return torch.stack([clip for clip in found if isinstance(clip, Tensor)])

    network.aligner.language = LanguageProbe(len(languages), network.encoder.width)
    network.aligner.language.fit([features(by_language[code][:most]) for code in languages])
    network.config = network.config.model_copy(update={"languages": tuple(languages)})
