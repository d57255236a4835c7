"""Translation into English, a turn at a time, by Whisper's decoder: the model's own, or else its fallback's."""

from collections.abc import Sequence
from dataclasses import replace

from steermoe.decoding.first_pass import FirstPass, by_model
from steermoe.decoding.identification import stock_languages
from steermoe.decoding.timing import spread_words
from steermoe.errors import SteerMoEError
from steermoe.models.model import SteerMoE
from steermoe.models.search import Hypothesis
from steermoe.transcripts.results import Segment


def check_translates(model: SteerMoE) -> None:
    if not _translates(model) and model.config.architecture.fallback is None:
        raise SteerMoEError("this model cannot translate: use default, whisper, or another multilingual Whisper")


def _translates(model: SteerMoE) -> bool:
    return model.has_decoder and model.decoder.translates


def translate(passes: Sequence[FirstPass], segments: Sequence[Segment], beam: int) -> list[Segment]:
    """Each segment in English. One that the translator takes for silence stays as it was said."""

    def work(model: SteerMoE, batch: list[int]) -> list[Hypothesis]:
        turns = [passes[index].turn for index in batch]
        encoded = model.encoder.encode_stock([turn.samples for turn in turns])
        languages = [passes[index].language for index in batch]
        if None in languages:
            found = stock_languages(model.decoder, encoded, turns) or languages
            languages = [known or guessed for known, guessed in zip(languages, found, strict=True)]
        return model.decoder.translate(encoded, languages, beam)

    def in_english(first: FirstPass, said: Segment, found: Hypothesis) -> Segment:
        words = spread_words(first, found.text) if said.words else None
        english = Segment(said.start, said.end, found.text, "en", found.runaway, round(found.confidence, 3))
        return replace(english, speaker=said.speaker, words=words) if found.text else said

    models = [first.model if _translates(first.model) else first.model.fallback for first in passes]
    found = by_model(work, models, [first.turn for first in passes], share=0.25)
    return [*map(in_english, passes, segments, found)]
