"""From the encoder's frames to the LLM's audio tokens, in the three ways of `Architecture.audio_tokens`.

pooled: every `pool` frames make one token, as in the paper.
compressed: the frames at which the decoder writes a blank are dropped, and each of the others makes one token.
aligned: a soft cascade. Each of the LLM's own tokens in the first pass makes one: its embedding plus its frames.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from steermoe.models.aligner import Aligner, pool
from steermoe.models.config import Architecture
from steermoe.models.decoders.base import Alignment, Decoder
from steermoe.models.encoders.base import Encoded, Encoder
from steermoe.models.llm.loader import LLMLoader
from steermoe.models.llm.prompts import Chat


@dataclass(frozen=True)
class Heard:
    """A clip as the projection gets it."""

    frames: Tensor  # (audio tokens, encoder width)
    tokens: list[int]  # the LLM's token that each frame stands for, unless they are pooled


def token_bounds(chat: Chat, text: str, alignment: Alignment) -> tuple[list[int], NDArray[np.float64]]:
    """The LLM's tokens of `text`; and the frame at which each starts, then that at which the last one ends."""
    tokens, starts = chat.placed_tokens(text)
    offsets, firsts = np.unique([*alignment.offsets, len(text)], return_index=True)
    return tokens, np.interp([*starts, len(text)], offsets, np.array(alignment.frames)[firsts])


@dataclass(frozen=True)
class Projector:
    aligner: Aligner
    encoder: Encoder
    decoder: Decoder | None
    llms: LLMLoader
    shape: Architecture

    def __call__(self, encoded: Encoded) -> list[Tensor]:
        """One (audio tokens, LLM width) tensor a clip, where those need no first pass."""
        return self.project(self.hear(encoded))

    def hear(self, encoded: Encoded, drafts: Sequence[str] = (), languages: Sequence[str | None] = ()) -> list[Heard]:
        """Only aligned tokens need each clip's first pass, and its language."""
        if self.shape.audio_tokens == "aligned":
            return self._aligned(encoded, drafts, languages)
        return self._compressed(encoded) if self.shape.audio_tokens == "compressed" else self._pooled(encoded)

    def project(self, heard: Sequence[Heard], transcribing: bool = True) -> list[Tensor]:
        """The cue, which asks for a transcript, follows them only if the LLM is `transcribing`."""
        projection, cue = self.aligner.projection, self.aligner.cue
        assert projection is not None
        audio = projection(torch.cat([clip.frames for clip in heard])).split([len(clip.frames) for clip in heard])
        if self.shape.is_cascade:
            audio = tuple(map(torch.add, self.llms.loaded.embed([clip.tokens for clip in heard]), audio))
        return [torch.cat([own, cue]) if transcribing and cue is not None else own for own in audio]

    def _pooled(self, encoded: Encoded) -> list[Heard]:
        size = self.shape.pool
        pooled = self.encoder.norm(pool(encoded.hidden, encoded.mask, size, self.shape.pooling)).float()
        return [Heard(row[: math.ceil(frames / size)], []) for row, frames in zip(pooled, encoded.frames, strict=True)]

    def _compressed(self, encoded: Encoded) -> list[Heard]:
        """A clip's last frame always stays, and marks its end."""
        assert self.decoder is not None
        with torch.no_grad():
            spikes = self.decoder.spikes(encoded)
        chat, heard = self.llms.chat, []
        for row, frames, own in zip(self.encoder.norm(encoded.hidden).float(), encoded.frames, spikes, strict=True):
            kept, pieces = zip(*own, (frames - 1, "\n"), strict=True)
            heard.append(Heard(row[list(kept)], [*map(chat.first_token, pieces)]))
        return heard

    def _aligned(self, encoded: Encoded, drafts: Sequence[str], languages: Sequence[str | None]) -> list[Heard]:
        """The frames are brought to unit variance, so that one learning rate suits any encoder."""
        assert self.decoder is not None
        drafts = [text if self.decoder.fits(text) else "" for text in drafts]
        with torch.no_grad():
            alignments = self.decoder.align(encoded, drafts, languages)
        heard = []
        for clip, text, alignment in zip(encoded.split(), drafts, alignments, strict=True):
            frames = F.layer_norm(self.encoder.norm(clip.hidden[0]).float(), [self.encoder.width])
            tokens, bounds = token_bounds(self.llms.chat, text, alignment)
            starts = np.minimum(bounds[:-1, None].round(), len(frames) - 1)
            under = (starts <= (time := np.arange(len(frames)))) & (time < np.maximum(bounds[1:, None], starts + 1))
            heard.append(Heard(F.normalize(torch.from_numpy(under).to(frames), p=1) @ frames, tokens))
        return heard
