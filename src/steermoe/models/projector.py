"""From the encoder's frames to the LLM's audio tokens: pool, norm and project."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from steermoe.models.aligner import pool
from steermoe.models.config import Architecture
from steermoe.models.encoders.base import Encoded


@dataclass(frozen=True)
class Projector:
    projection: nn.Sequential | None  # None in a model without an LLM
    norm: Callable[[Tensor], Tensor]
    shape: Architecture

    def pooled(self, encoded: Encoded) -> list[Tensor]:
        """One (tokens, encoder width) tensor a clip."""
        size = self.shape.pool
        pooled = self.norm(pool(encoded.hidden, encoded.mask, size, self.shape.pooling)).float()
        return [row[: math.ceil(frames / size)] for row, frames in zip(pooled, encoded.frames, strict=True)]

    def __call__(self, encoded: Encoded) -> list[Tensor]:
        """One (tokens, LLM width) tensor a clip."""
        assert self.projection is not None
        pooled = self.pooled(encoded)
        return list(self.projection(torch.cat(pooled)).split([len(clip) for clip in pooled]))
