"""Which language a turn is in: by its own sound, and where that leaves doubt, by its neighbours' too."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

import torch

from steermoe.decoding.neighbours import Placed
from steermoe.decoding.turns import Turn, map_heard
from steermoe.models.encoders.base import Encoded
from steermoe.models.network import Network

POSSIBLE = 0.002  # the least probability of a language that is kept in mind
SURE = 0.85  # the probability at which a turn's own sound settles it
STRANGER = 0.03  # what a language that no neighbour speaks counts for, beside one that all do


def identify(network: Network, turns: Sequence[Turn], encoded: Encoded) -> list[dict[str, float]]:
    """For each turn, the probability of each language that it may be in."""
    if network.encoder.head is None or all(len(turn.languages) == 1 for turn in turns):
        return [dict.fromkeys(turn.languages, 1.0) if len(turn.languages) == 1 else {} for turn in turns]
    # Steering that was not trained through the head misleads it, so then the stock encoder listens.
    heard = [encoded] if "draft" in network.config.skills else (network.encode_stock([t.samples]) for t in turns)
    allowed = (turn.languages for turn in turns)
    logprobs = torch.cat([network.language_logprobs(clips, [*islice(allowed, len(clips.frames))]) for clips in heard])
    return [
        {code: chance for code, chance in zip(network.head.languages, row, strict=True) if chance >= POSSIBLE}
        for row in logprobs.exp().tolist()
    ]


def likeliest(chances: Mapping[str, float]) -> str | None:
    return max(chances, key=chances.__getitem__, default=None)


def _in_company(item: Placed) -> str | None:
    if max(item.heard.languages.values(), default=1.0) >= SURE:
        return item.heard.language
    company = [turn.languages for turn in item.context.turns if turn.languages]
    prior = {code: sum(turn.get(code, 0.0) for turn in company) / max(1, len(company)) for code in item.heard.languages}
    return likeliest({code: chance * (STRANGER + prior[code]) for code, chance in item.heard.languages.items()})


def redrafted(network: Network, placed: Sequence[Placed], beam: int) -> list[Placed]:
    """A turn whose neighbours speak for another language is drafted again in that."""
    changed = [
        (index, language)
        for index, item in enumerate(placed)
        if item.heard.best.text and (language := _in_company(item)) and language != item.heard.language
    ]
    heard = [placed[index].heard for index, _ in changed]
    drafts = map_heard(
        network,
        lambda batch: network.head.draft(
            Encoded.join([heard[i].encoded for i in batch]), [[changed[i][1]] for i in batch], beam
        ),
        heard,
    )
    found = list(placed)
    for (index, language), first, draft in zip(changed, heard, drafts, strict=True):
        found[index] = replace(found[index], heard=replace(first, language=language, beam=draft.hypotheses, choice=0))
    return found
