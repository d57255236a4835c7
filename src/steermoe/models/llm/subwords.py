"""An LLM that writes in a speech decoder's sub-words, so that each compressed audio token gives one of its own.

A small frozen LLM learns that in minutes. If it has to join the sub-words into its usual tokens, it gets three words
in ten wrong.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from steermoe.models.decoders.base import Decoder
from steermoe.models.llm.prompts import Chat


class SubWords:
    def __init__(self, decoder: Decoder, chat: Chat) -> None:
        self.decoder, self.chat = decoder, chat

    def _spelt(self, pieces: Sequence[int]) -> list[int]:
        return [token for piece in pieces for token in self.chat.tokens(self.decoder.piece(piece))]

    def tokenize(self, text: str) -> list[int]:
        """In the LLM's tokens."""
        return self._spelt(self.decoder.tokenize(text))

    def spell(self, tokens: Sequence[int]) -> str:
        return self.chat.spell(tokens)

    @cached_property
    def _allowed(self) -> list[int]:
        return sorted({self.chat.end, *self._spelt(range(self.decoder.tokenizer.get_vocab_size()))})

    def restrict(self, logits: Tensor) -> Tensor:
        """(..., the LLM's vocabulary), with every token ruled out that is in no sub-word."""
        barred = torch.ones(logits.shape[-1], dtype=torch.bool, device=logits.device)
        barred[self._allowed] = False
        return logits.masked_fill(barred, -torch.inf)
