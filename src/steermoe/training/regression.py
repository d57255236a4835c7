"""A first projection for transcription, in closed form: each frame is regressed on the embedding of its token.

The LLM then reads the audio tokens as blurred text from the first step on.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from steermoe.models.decoders.base import Alignment
from steermoe.models.model import SteerMoE
from steermoe.models.projector import Heard, token_bounds
from steermoe.training.examples import Example
from steermoe.training.frames import KeptFrames, encode

RIDGE = 1e-3  # of a feature's variance


def _labelled(model: SteerMoE, batch: Sequence[Example], kept: KeptFrames | None) -> list[Heard]:
    """A pooled frame gets the token of the reference that lies under its middle."""
    if model.config.architecture.audio_tokens == "compressed":
        return kept(batch) if kept else model.projector.hear(encode(model, batch))
    encoded, texts = encode(model, batch), [example.text for example in batch]
    if model.has_decoder:
        alignments = model.decoder.align(encoded, texts, [example.language for example in batch])
    else:  # nothing can align, so the text is spread evenly over the clip
        alignments = [Alignment([0], [0, frames], []) for frames in encoded.frames]
    chat, labelled = model.llm.chat, []
    for heard, text, alignment in zip(model.projector.hear(encoded), texts, alignments, strict=True):
        tokens, bounds = token_bounds(chat, text, alignment)
        middles = (np.arange(len(heard.frames)) + 0.5) * model.config.architecture.pool
        padded = np.pad(tokens, 1, constant_values=chat.first_token(" ")).astype(int)
        labelled.append(Heard(heard.frames, padded[np.searchsorted(bounds, middles)].tolist()))
    return labelled


@torch.no_grad()
def regress_projection(model: SteerMoE, batches: Iterable[Sequence[Example]], kept: KeptFrames | None) -> None:
    """A token weighs by the square root of its count, so that rare ones are not all drawn to the mean."""
    assert model.aligner.projection is not None
    heard = [clip for batch in filter(None, batches) for clip in _labelled(model, batch, kept)]
    tokens = torch.tensor([token for clip in heard for token in clip.tokens], device=heard[0].frames.device)
    inputs, targets = torch.cat([clip.frames for clip in heard]), model.llm.embeddings[tokens].float()
    weights = (rarity := tokens.bincount()[tokens] ** -0.5) / rarity.sum()
    centre, mean = weights @ inputs, weights @ targets
    # The frames' mean is whitened with the rest. Left out, it would dwarf them, and take up each later update.
    inputs = inputs * weights.sqrt()[:, None]
    gram, cross = ((inputs.T @ side).cpu().double() for side in (inputs, (targets - mean) * weights.sqrt()[:, None]))
    whitening = torch.linalg.cholesky(gram + RIDGE * gram.diagonal().mean() * torch.eye(len(gram))).inverse()
    *factors, bias = model.aligner.projection.parameters()
    weight = whitening @ cross
    # Least squares shrinks what it predicts, and an LLM reads best at the size of its own embeddings.
    spread = (weights @ (targets - mean).square()).sum().sqrt().item()
    _assign(factors, whitening, weight * spread / weight.norm().clamp(min=1e-12))
    bias.add_(mean - model.aligner.projection(centre))


def _assign(factors: Sequence[Tensor], whitening: Tensor, weight: Tensor) -> None:
    """`weight` maps whitened frames. A first factor keeps the best of their directions, white, for quick training."""
    if len(factors) == 1:
        factors[0].copy_(weight.T @ whitening)
        return
    reduction, expansion = (factor.zero_() for factor in factors)  # a rank above the encoder's width adds nothing
    directions = torch.linalg.svd(weight).U[:, : len(reduction)]
    reduction[: directions.shape[1]] = directions.T @ whitening
    expansion[:, : directions.shape[1]] = weight.T @ directions
