"""Word times and confidences, from the decoder's forced alignment of a text with its clip."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.audio.voice import loudness
from steermoe.decoding.first_pass import FirstPass, by_model
from steermoe.decoding.turns import Turn
from steermoe.models.decoders.base import Alignment
from steermoe.models.encoders.base import Encoded
from steermoe.models.model import SteerMoE
from steermoe.text.normalize import written_words
from steermoe.transcripts.results import Word

STEP = 0.02  # seconds between two readings of loudness
QUIET = 1e-3  # of a word's loudest moment, in power


def _confidence(alignment: Alignment, start: int, end: int) -> float | None:
    """The probability of the least likely token that starts among these characters."""
    own = [logprob for at, logprob in zip(alignment.offsets, alignment.logprobs, strict=False) if start <= at < end]
    return round(float(np.exp(min(own))), 3) if own else None


def aligned_words(turn: Turn, text: str, alignment: Alignment, frame_rate: float, padding: float) -> tuple[Word, ...]:
    """Pauses are trimmed off each word. `padding` is the seconds of silence that the encoder put before the turn."""
    level, words, last = loudness(turn.samples, int(STEP * SAMPLE_RATE)), [], 0
    found = written_words(text)
    offsets, firsts = np.unique([*alignment.offsets, len(text)], return_index=True)
    times = np.array(alignment.frames)[firsts] / frame_rate - padding
    # A token's space belongs to its word, so a word begins where the one before it ends.
    bounds = np.interp([0, *(word.end() for word in found)], offsets, times).clip(0, turn.seconds)
    for word, start, end in zip(found, bounds, bounds[1:], strict=False):
        first = round(start / STEP)
        if (own := level[first : round(end / STEP)]).any():
            loud = np.flatnonzero(own >= QUIET * own.max())
            start, end = max(start, (first + loud[0]) * STEP), min(end, (first + loud[-1] + 1) * STEP)
        start, end = (round(float(turn.start + time), 3) for time in (start, end))
        words.append(Word(start, end, text[last : word.end()], _confidence(alignment, last, word.end())))
        last = word.end()
    return tuple(words)


def spread_words(first: FirstPass, text: str) -> tuple[Word, ...]:
    """Where nothing can align them, the words are spread over the turn by their lengths."""
    rate = first.model.encoder.frame_rate
    return aligned_words(first.turn, text, Alignment([0], [0, round(first.turn.seconds * rate)], []), rate, 0.0)


def _uncut(alignment: Alignment, places: NDArray[np.intp]) -> Alignment:
    """With the frames of the clip as it was before its silence was skipped."""
    return replace(alignment, frames=places[alignment.frames].tolist())


def time_words(passes: Sequence[FirstPass], texts: Sequence[str]) -> list[tuple[Word, ...]]:
    def work(model: SteerMoE, batch: list[int]) -> list[tuple[Word, ...]]:
        rate, turns = model.encoder.frame_rate, [passes[index].turn for index in batch]
        if "draft" not in model.config.skills:
            return [spread_words(passes[index], texts[index]) for index in batch]
        fitting = [texts[index] if model.decoder.fits(texts[index]) else "" for index in batch]
        encoded = Encoded.join([passes[index].encoded for index in batch])
        alignments = model.decoder.align(encoded, fitting, [passes[index].language for index in batch])
        return [
            aligned_words(turn, texts[index], _uncut(own, places), rate, max(0.0, seconds - turn.seconds))
            for turn, index, own, places, seconds in zip(
                turns, batch, alignments, encoded.places(), encoded.seconds, strict=True
            )
        ]

    return by_model(work, [first.model for first in passes], [first.turn for first in passes], share=0.25)
