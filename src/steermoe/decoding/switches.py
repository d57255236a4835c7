"""Turns that change language. Whisper writes one language a clip, and drops or translates the other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.audio.voice import loudness
from steermoe.decoding.languages import SURE, identify, likeliest
from steermoe.decoding.turns import Turn
from steermoe.models.encoders.base import Encoded
from steermoe.models.language_id import among
from steermoe.models.network import Network

STEP = 0.02  # seconds between two readings of loudness
SHORTEST = 1.2  # seconds in which a language can be told
CUTS = 12  # the quietest moments of a turn that are tried
# How likely each side's language must be, heard within the whole, for the turn to be cut on trial.
# The cut stands if each is `SURE` when it is heard on its own.
SUSPECTED = 0.5


def _quiet_moments(turn: Turn) -> list[float]:
    level = np.convolve(loudness(turn.samples, int(STEP * SAMPLE_RATE)) ** 0.25, np.hanning(13), "same")
    moments: list[float] = []
    for time in (np.argsort(level, kind="stable") * STEP).tolist():
        if SHORTEST <= time <= turn.seconds - SHORTEST and all(abs(time - other) > 0.6 for other in moments):
            moments.append(time)
            if len(moments) == CUTS:
                break
    return moments


def _suspected(network: Network, turns: Sequence[Turn], encoded: Encoded) -> list[float | None]:
    """For each turn, a moment with different languages on its two sides. The head hears one side at a time."""
    moments = [_quiet_moments(turn) if len(turn.languages) != 1 else [] for turn in turns]
    most = max(map(len, moments))
    if not most or len(network.head.languages) == 1:
        return [None] * len(turns)
    time = torch.arange(encoded.hidden.shape[1]) / network.encoder.frame_rate
    cuts = torch.tensor([[*row, *[0.0] * (most - len(row))] for row in moments])[..., None]
    tail = time >= torch.tensor(encoded.seconds)[:, None, None] - STEP
    sides = torch.cat([(time <= cuts) | tail, time >= cuts], 1).to(encoded.hidden.device) & encoded.mask[:, None]
    logprobs = network.head.language_logprobs(encoded, sides)
    chances = among(logprobs, network.head.languages, [turn.languages for turn in turns]).exp().cpu()
    best = chances.unflatten(1, (2, most)).max(-1)
    found: list[float | None] = []
    for row, (before, after), (first, second) in zip(moments, best.values, best.indices, strict=True):
        sure = (before.minimum(after) * (first != second)).tolist()[: len(row)]
        # Several moments near a switch pass; the quietest is the one between the words.
        near_best = max(SUSPECTED, max(sure, default=0) - 0.05)
        found.append(next((moment for moment, value in zip(row, sure, strict=True) if value >= near_best), None))
    return found


def split_at_switches(network: Network, turns: Sequence[Turn], encoded: Encoded) -> list[list[Turn]]:
    """Each turn's parts in one language each; nearly always the turn itself."""
    found = []
    for turn, moment in zip(turns, _suspected(network, turns, encoded), strict=True):
        parts = [turn]
        if moment is not None:
            cut, session = int(moment * SAMPLE_RATE), turn.session or object()
            halves = [
                replace(turn, id=f"{turn.id}/{index}", samples=samples, start=turn.start + offset, session=session)
                for index, (samples, offset) in enumerate([(turn.samples[:cut], 0), (turn.samples[cut:], moment)])
            ]
            apart = network.encode([half.samples for half in halves])
            first, second = identify(network, halves, apart)
            if min(max(first.values()), max(second.values())) >= SURE and likeliest(first) != likeliest(second):
                parts = [part for half in split_at_switches(network, halves, apart) for part in half]
        found.append(parts)
    return found
