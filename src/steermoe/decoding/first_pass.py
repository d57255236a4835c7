"""The first pass: each turn is searched on its own, in the language that was chosen for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import TypeVar

from torch import Tensor

from steermoe.audio.reading import SAMPLE_RATE
from steermoe.audio.voice import quiet_moments
from steermoe.decoding.biasing import heard_names
from steermoe.decoding.identification import Identified, identify, identify_whole, stock_languages
from steermoe.decoding.languages import Choice, choose_languages
from steermoe.decoding.nbest import NBest
from steermoe.decoding.neighbours import InContext
from steermoe.decoding.turns import Turn, batch_seconds, turn_size
from steermoe.models.encoders.base import Encoded
from steermoe.models.llm.context import Context, Neighbour
from steermoe.models.llm.prompts import Prompt
from steermoe.models.model import SteerMoE
from steermoe.models.prefix_tree import UNBIASED, Match
from steermoe.models.search import Hypothesis, token_budget
from steermoe.options import DecodeOptions
from steermoe.runtime.batching import map_batched, map_grouped
from steermoe.transcripts.results import join_texts

R = TypeVar("R")

WRITING_TOKENS = 4096  # of prompts, in a batch
SHORTEST_HALVED = 6.0  # seconds; a loop in a shorter turn is more likely noise than speech with a rest to find


@dataclass(frozen=True)
class FirstPass:
    """A turn after its first pass, with what the second needs so that the encoder is not run again."""

    source: InContext[Identified]  # what its language was chosen from
    model: SteerMoE  # that searched it: the session's own, or that one's fallback
    language: str | None
    encoded: Encoded
    nbest: NBest
    audio: Tensor | None = None  # its audio tokens, if the LLM hears and they need no first pass

    @property
    def turn(self) -> Turn:
        return self.source.item.turn

    def as_neighbour(self) -> Neighbour:
        best, turn = self.nbest.best, self.source.item.as_neighbour()
        text, audio = "" if best.runaway else best.text, self.audio if best.text else None
        return replace(turn, text=text, audio=audio, names=heard_names(self.nbest))


def llm_writes(model: SteerMoE, options: DecodeOptions) -> bool:
    """A fallback that was not trained for `--decode llm` uses its decoder."""
    return options.decode == "llm" and "llm" in model.config.modes


def first_pass(model: SteerMoE, turns: Sequence[InContext[Identified]], options: DecodeOptions) -> list[FirstPass]:
    return search(turns, choose_languages(model, turns), options)


def reconsider(
    model: SteerMoE, turns: Sequence[InContext[FirstPass]], options: DecodeOptions
) -> list[InContext[FirstPass]]:
    """Search those turns again whose language is another by the neighbours that they have now."""
    sources = [InContext(turn.item.source.item, turn.context) for turn in turns]
    choices = choose_languages(model, sources)
    changed = [index for index, turn in enumerate(turns) if choices[index].language != turn.item.language]
    again = dict(
        zip(changed, search([sources[i] for i in changed], [choices[i] for i in changed], options), strict=True)
    )
    return [InContext(again.get(index, turn.item), turn.context) for index, turn in enumerate(turns)]


def search(
    turns: Sequence[InContext[Identified]], choices: Sequence[Choice], options: DecodeOptions
) -> list[FirstPass]:
    def work(model: SteerMoE, batch: list[int]) -> list[FirstPass]:
        languages = [choices[index].language for index in batch]
        encoded = model.encoder.upper(Encoded.join([choices[index].lower for index in batch]), languages)
        hears = model.config.llm_hears and not model.config.architecture.is_cascade
        audio: Sequence[Tensor | None] = model.projector(encoded) if hears else [None] * len(batch)
        if hears and llm_writes(model, options):
            prompts = [model.transcription_prompt(tokens, Context(), None) for tokens in audio]
            found = [[best] for best in write(model, [turns[i].item.turn for i in batch], prompts, options.beam)]
        else:
            found = model.decoder.search(encoded, languages, options.beam)
        sources = [turns[index] for index in batch]
        return [*map(FirstPass, sources, repeat(model), languages, encoded.split(), map(NBest.of, found), audio)]

    passes = by_model(work, [choice.model for choice in choices], [turn.item.turn for turn in turns])
    return [_in_halves(first, options) if first.nbest.best.runaway else first for first in passes]


def _in_halves(first: FirstPass, options: DecodeOptions) -> FirstPass:
    """A turn that looped or used up its tokens is searched again on each side of a pause, so that no word is lost."""
    turn, model = first.turn, first.model
    if turn.seconds < SHORTEST_HALVED:
        return first
    cut = int(quiet_moments(turn.samples, turn.seconds / 3, 1)[0] * SAMPLE_RATE)
    halves = [replace(turn, samples=samples) for samples in (turn.samples[:cut], turn.samples[cut:])]
    sources = [InContext(replace(first.source.item, turn=half), Context()) for half in halves]
    lower = model.encoder.lower([half.samples for half in halves], transcribing=True)
    choices = [Choice(model, first.language, own) for own in lower.split()]
    found = [half.nbest.best for half in search(sources, choices, options)]
    whole = replace(
        found[0],
        text=join_texts((half.text, first.language) for half in found),
        logprob=sum(half.logprob for half in found),
        length=sum(half.length for half in found),
        runaway=any(half.runaway for half in found),
    )
    return replace(first, nbest=NBest.of([whole]))


def by_model(
    work: Callable[[SteerMoE, list[int]], Sequence[R]],
    models: Sequence[SteerMoE],
    turns: Sequence[Turn],
    share: float = 1.0,
) -> list[R]:
    """`work` gets the indices of turns that have one model, up to this `share` of a batch at a time."""

    def batched(model: SteerMoE, own: list[int]) -> list[R]:
        sizes = [turn_size(model.encoder, turns[index]) for index in own]
        return map_batched(lambda batch: work(model, batch), own, sizes, share * batch_seconds(model.placement))

    return map_grouped(batched, range(len(turns)), models)


def write(
    model: SteerMoE, turns: Sequence[Turn], prompts: Sequence[Prompt], beam: int, biases: Sequence[Match] | None = None
) -> list[Hypothesis]:
    """The LLM's own transcripts, from prompts with audio tokens."""

    def work(batch: list[int]) -> list[Hypothesis]:
        budgets, own = (
            [token_budget(turns[i].seconds) for i in batch],
            [biases[i] if biases else UNBIASED for i in batch],
        )
        return model.fast_llm.write([prompts[i] for i in batch], budgets, beam, biases=own)

    return map_batched(work, range(len(turns)), [*map(len, prompts)], WRITING_TOKENS * model.placement.batch_scale)


def transcribe_listed(model: SteerMoE, turns: Sequence[Turn], options: DecodeOptions) -> list[Turn]:
    """Where a turn lists its neighbours as audio, their first passes take their places."""
    parts = identify(model, [clip for turn in turns for clip in turn.clips[1:]])
    passes = iter(first_pass(model, [InContext(part, Context()) for own in parts for part in own], options))
    heard = iter([[next(passes).as_neighbour() for _ in own] for own in parts])

    def side(listed: Sequence[Neighbour | Turn]) -> list[Neighbour]:
        return [neighbour for entry in listed for neighbour in (next(heard) if isinstance(entry, Turn) else [entry])]

    return [replace(turn, listed=tuple(map(side, turn.listed))) if turn.listed else turn for turn in turns]


def transcribe_alone(
    model: SteerMoE, turns: Sequence[Turn], beam: int, stock: bool = False
) -> list[tuple[str | None, list[Hypothesis]]]:
    """One batch of whole turns, without context: each one's language and hypotheses. `stock` leaves steering out."""

    def search(
        own: SteerMoE, encoded: Encoded, languages: Sequence[str | None]
    ) -> list[tuple[str | None, list[Hypothesis]]]:
        return list(zip(languages, own.decoder.search(encoded, languages, beam), strict=True))

    def work(own: SteerMoE, batch: list[tuple[Turn, Choice]]) -> list[tuple[str | None, list[Hypothesis]]]:
        languages = [choice.language for _, choice in batch]
        if stock:
            encoded = own.encoder.encode_stock([turn.samples for turn, _ in batch])
            return search(own, encoded, stock_languages(own.decoder, encoded, [t for t, _ in batch]) or languages)
        return search(own, own.encoder.upper(Encoded.join([c.lower for _, c in batch]), languages), languages)

    if stock and all(len(turn.languages) == 1 and turn.languages[0] in model.decoder.languages for turn in turns):
        encoded = model.encoder.encode_stock([turn.samples for turn in turns])  # there is nothing to identify
        return search(model, encoded, [turn.languages[0] for turn in turns])
    choices = choose_languages(model, [InContext(found, Context()) for found in identify_whole(model, turns)])
    return map_grouped(work, list(zip(turns, choices, strict=True)), [choice.model for choice in choices])
