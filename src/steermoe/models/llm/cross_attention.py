"""Context by cross-attention: a small encoder reads the neighbours, and gated attention in the LLM reads that."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from steermoe.models.config import Attention
from steermoe.models.encoders.base import length_mask

HEADS = 4
# Each token carries three marks: its side, whether its speaker is the turn's own, and whether it opens a neighbour.
PAST, FUTURE, KEYWORD, OTHER_SPEAKER, SAME_SPEAKER, INSIDE, TURN_CHANGE = MARKS = range(7)


@dataclass(frozen=True)
class Memory:
    """One turn's context, before it is encoded."""

    embeddings: Tensor  # (tokens, LLM width): of the neighbours' text, or their audio tokens
    marks: Tensor  # (tokens, 3)


def alibi(length: int, device: torch.device) -> Tensor:
    """(heads, length, length): each head's penalty on distance, the same in both directions."""
    slopes = 2 ** (-8 * torch.arange(1, HEADS + 1, device=device) / HEADS)
    positions = torch.arange(length, device=device)
    return -slopes[:, None, None] * (positions - positions[:, None]).abs()


def _unit(hidden: Tensor) -> Tensor:
    return F.rms_norm(hidden.float(), hidden.shape[-1:])


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, HEADS, batch_first=True)
        self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, hidden: Tensor, bias: Tensor) -> Tensor:
        states = _unit(hidden)
        hidden = hidden + self.attention(states, states, states, attn_mask=bias, need_weights=False)[0]
        return hidden + self.feed_forward(_unit(hidden))


class ContextEncoder(nn.Module):
    """Not causal. Its values keep the LLM's own embeddings, so that it can pass on a word that it never trained on."""

    def __init__(self, shape: Attention, llm_width: int) -> None:
        super().__init__()
        self.narrow, self.widen = nn.Linear(llm_width, shape.width), nn.Linear(shape.width, llm_width)
        self.marks = nn.Embedding(len(MARKS), shape.width)
        self.blocks = nn.ModuleList(_Block(shape.width) for _ in range(shape.layers))
        nn.init.normal_(self.marks.weight, std=0.1)

    def forward(self, memories: Sequence[Memory]) -> tuple[Tensor, Tensor, Tensor]:
        """Keys (batch, tokens, width), values (batch, tokens, LLM width), and which tokens are real."""
        given = _unit(pad_sequence([memory.embeddings for memory in memories], batch_first=True))
        marks = pad_sequence([memory.marks for memory in memories], batch_first=True)
        real = length_mask([len(memory.marks) for memory in memories], given)
        bias = alibi(given.shape[1], given.device).masked_fill(~real[:, None, None], -torch.inf).flatten(0, 1)
        hidden = self.narrow(given) + self.marks(marks).sum(2)
        for block in self.blocks:
            hidden = block(hidden, bias)
        return _unit(hidden), given + self.widen(_unit(hidden)), real


class GatedAttention(nn.Module):
    """What one layer of the LLM gets from the context. The gate starts closed."""

    def __init__(self, width: int, llm_width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(llm_width, width), nn.Linear(width, width, bias=False)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, hidden: Tensor, keys: Tensor, values: Tensor, real: Tensor) -> Tensor:
        scores = self.query(_unit(hidden)) @ self.key(keys).mT / keys.shape[-1] ** 0.5
        # One more score, of 0, lets a position attend to nothing, as all do in a turn without context.
        weights = F.pad(scores.masked_fill(~real[:, None], -torch.inf), (0, 1)).softmax(-1)[..., :-1]
        size = hidden.detach().float().square().mean(-1, keepdim=True).sqrt()
        return (self.gate.tanh() * size * (weights @ values)).to(hidden.dtype)


class CrossAttention(nn.Module):
    def __init__(self, shape: Attention, llm_width: int) -> None:
        super().__init__()
        self.stride = shape.stride
        self.encoder = ContextEncoder(shape, llm_width)
        self.sites = nn.ModuleList(GatedAttention(shape.width, llm_width) for _ in range(shape.sites))

    def encode(self, memories: Sequence[Memory | None]) -> list[Tensor] | None:
        """The encoder's output with a row for each of `memories`; None if there are none."""
        present = [memory for memory in memories if memory is not None]
        if not present:
            return None
        keys, values, real = self.encoder(present)
        has = torch.tensor([memory is not None for memory in memories], device=real.device)
        rows = (has.cumsum(0) - 1).clamp(min=0)
        return [keys[rows], values[rows], real[rows] & has[:, None]]

    @contextmanager
    def injected(self, layers: Sequence[nn.Module], encoded: Sequence[Tensor], where: Tensor) -> Iterator[None]:
        """For one pass through `layers`, at the (batch, positions) `where` it writes. Nothing stays behind."""

        def add(site: nn.Module, layer: nn.Module, inputs: Any, output: Tensor | tuple[Tensor, ...]) -> Any:
            hidden = output if torch.is_tensor(output) else output[0]
            hidden = hidden + site(hidden, *encoded) * where[..., None]
            return hidden if torch.is_tensor(output) else (hidden, *output[1:])

        with ExitStack() as hooks:
            for site, layer in zip(self.sites, layers[:: -self.stride], strict=False):
                hooks.enter_context(layer.register_forward_hook(partial(add, site)))
            yield
