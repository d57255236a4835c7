"""Audio tokens that are aligned to a first pass. They take a forced alignment, so they are made only on demand."""

from collections.abc import Sequence

from torch import Tensor

from steermoe.decoding.first_pass import FirstPass, by_model
from steermoe.models.encoders.base import Encoded
from steermoe.models.model import SteerMoE
from steermoe.models.projector import Heard


def hear(passes: Sequence[FirstPass], drafts: Sequence[str]) -> list[Heard]:
    def work(model: SteerMoE, batch: list[int]) -> list[Heard]:
        encoded, languages = Encoded.join([passes[i].encoded for i in batch]), [passes[i].language for i in batch]
        return model.projector.hear(encoded, [drafts[index] for index in batch], languages)

    return by_model(work, [first.model for first in passes], [first.turn for first in passes], share=0.25)


def audio_of(model: SteerMoE, passes: Sequence[FirstPass], drafts: Sequence[str]) -> list[Tensor]:
    """Each turn's audio tokens: those that it has, or else ones that are aligned to its draft."""
    lacking = [index for index, first in enumerate(passes) if first.audio is None]
    heard = hear([passes[index] for index in lacking], [drafts[index] for index in lacking])
    aligned = iter(model.projector.project(heard) if heard else ())
    return [next(aligned) if first.audio is None else first.audio for first in passes]
