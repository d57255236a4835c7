"""Short turns and lone words for training, cut out of labelled clips.

A forced alignment says roughly where one word ends and the next begins, and the cut goes to the quietest moment near
there. The stock decoder then checks each piece: its text must fit better than with a word more or less at either end.
"""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.audio.voice import loudness
from steermoe.decoding.turns import Turn, in_batches, map_turns
from steermoe.errors import SteerMoEError
from steermoe.models.decoders.base import Alignment
from steermoe.models.model import SteerMoE
from steermoe.text.languages import UNSPACED
from steermoe.training.corpus import Clip, read_turns
from steermoe.training.recipe import Recipe
from steermoe.training.teachers import cached, clip_key

STEP = 0.01  # seconds between two readings of loudness
SMOOTHING = 7  # readings, which is longer than most closures of a stop consonant
NEAR = (-0.12, 0.24)  # seconds around a word's first token, in which the pause before it may lie
QUIET = 0.03  # of the clip's mean power, at most, where it may be cut
SHORTEST = 0.25  # seconds of sound in a phrase; with less it is a word such as "the", which nobody says alone
LONGEST = 3.0  # seconds

Level = NDArray[np.float64]  # a clip's power at every STEP, as a share of its mean


class Phrase(NamedTuple):
    start: float  # seconds into its clip
    end: float
    first: int  # word
    stop: int  # the word after its last


def _level(turn: Turn) -> Level:
    level = np.convolve(loudness(turn.samples, int(STEP * SAMPLE_RATE)), np.ones(SMOOTHING) / SMOOTHING, "same")
    return level / (level.mean() + 1e-12)


def cuts(level: Level, text: str, alignment: Alignment, frame_rate: float) -> dict[int, float]:
    """For each word with a quiet moment before it, that moment; and for the end of the text, the end of the clip."""
    words = list(regex.finditer(r"\s*\S+", text))
    found = {0: 0.0}
    for index, word in enumerate(words[1:], 1):
        begins = alignment.frames[int(np.searchsorted(alignment.offsets, word.start()))] / frame_rate
        low, high = (max(0, round((begins + offset) / STEP)) for offset in NEAR)
        if len(near := level[low:high]) and near.min() <= QUIET:
            found[index] = (low + int(near.argmin())) * STEP
    return found | {len(words): len(level) * STEP}


def draw_phrases(moments: dict[int, float], level: Level, count: int, choose: random.Random) -> list[Phrase]:
    """Up to `count` stretches between two `moments`, with few words likelier than many."""
    spans = [Phrase(start, end, first, stop) for first, start in moments.items() for stop, end in moments.items()]
    spans = [span for span in spans if span.first < span.stop and span.end - span.start <= LONGEST]
    spans = [s for s in spans if (level[round(s.start / STEP) : round(s.end / STEP)] > QUIET).sum() * STEP >= SHORTEST]
    return sorted(spans, key=lambda span: choose.expovariate(1 / (span.stop - span.first)))[:count]


def as_sentence(words: Sequence[str]) -> str:
    """With a capital and a stop, and without the quotation marks or commas at its ends."""
    text = regex.sub(r"^(?:(?!-\d)[\p{P}\s])+|(?:(?![.?!%])[\p{P}\s])+$", "", " ".join(words))
    return text[:1].upper() + text[1:] + ("." if text and text[-1] not in ".?!" else "")


def _readings(words: Sequence[str], phrase: Phrase) -> list[str]:
    """The phrase's text, then the four that a slightly wrong cut would make right."""
    first, stop = phrase.first, phrase.stop
    edges = (first, stop), (first - 1, stop), (first + 1, stop), (first, stop - 1), (first, stop + 1)
    # A lone word is not compared with nothing: that the decoder takes it for silence is what training is to mend.
    return [as_sentence(words[a:b] if 0 <= a < b else words[first:stop]) for a, b in edges]


def _find(model: SteerMoE, turns: list[Turn], texts: Sequence[str], count: int) -> list[list[tuple[float, float, str]]]:
    """For each turn, the start, end and text of the phrases that pass the check."""
    languages = [next(iter(turn.languages), None) for turn in turns]
    alignments = model.decoder.align(model.encoder.encode_stock([turn.samples for turn in turns]), texts, languages)
    drawn = []
    for turn, text, alignment in zip(turns, texts, alignments, strict=True):
        level = _level(turn)
        drawn.append(
            draw_phrases(cuts(level, text, alignment, model.encoder.frame_rate), level, count, random.Random(text))
        )
    pieces: list[Turn] = []
    readings = []
    for turn, text, phrases in zip(turns, texts, drawn, strict=True):
        for phrase in phrases:
            samples = turn.samples[int(phrase.start * SAMPLE_RATE) : int(phrase.end * SAMPLE_RATE)]
            pieces.append(replace(turn, id=str(len(pieces)), samples=samples))
            readings.append(_readings(text.split(), phrase))

    def check(batch: list[Turn]) -> list[str]:
        encoded, spoken = (
            model.encoder.encode_stock([p.samples for p in batch]),
            [next(iter(p.languages), None) for p in batch],
        )
        own = [readings[int(piece.id)] for piece in batch]
        scores = np.array([model.decoder.score(encoded, column, spoken).tolist() for column in zip(*own, strict=True)])
        return [texts[0] if texts[best] == texts[0] else "" for texts, best in zip(own, scores.argmax(0), strict=True)]

    checked = iter(in_batches(model, check, pieces, stock=True))
    return [
        [(phrase.start, phrase.end, text) for phrase, text in zip(own, islice(checked, len(own)), strict=True) if text]
        for own in drawn
    ]


def cut_phrases(model: SteerMoE, clips: Sequence[Clip], recipe: Recipe, cache: Path) -> list[Clip]:
    """Up to `data.phrases` new clips from each of these, where words are set apart by spaces."""
    count = recipe.data.phrases
    sources = [clip for clip in clips if count and clip.text and not clip.cropped and clip.language not in UNSPACED]
    sources = [clip for clip in sources if clip.seconds <= recipe.data.phrases_up_to]

    def work(missing: Sequence[Clip]) -> Iterable[tuple[Clip, Any]]:
        missing = sorted(missing, key=lambda clip: clip.seconds)

        def find(turns: list[Turn]) -> list[Any]:
            return _find(model, turns, [missing[int(turn.id)].text or "" for turn in turns], count)

        found = map_turns(model, find, read_turns(missing, model.encoder.window, recipe.run.workers), stock=True)
        return (
            (clip, None if isinstance(own, SteerMoEError) else own) for clip, own in zip(missing, found, strict=True)
        )

    def key(clip: Clip) -> list[Any]:
        return ["phrases", count, model.config.architecture.encoder.model_dump(), clip_key(clip), clip.text]

    def piece(clip: Clip, start: float, end: float, text: str) -> Clip:
        at = (clip.row.start or 0.0) + start
        row = replace(
            clip.row, utt_id=f"{clip.row.id}@{at:.2f}", start=at, duration=end - start, text=text, session=None
        )
        return Clip(row, end - start, None, text, clip.language, cropped=True)

    found = cached(model.placement.ranks, cache, sources, key, work) if sources else []
    return [piece(clip, *phrase) for clip, phrases in zip(sources, found, strict=True) for phrase in phrases or ()]
