"""A CTC layer as the decoder, with a prefix beam search."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from steermoe.models.config import Base
from steermoe.models.decoders.base import Alignment, Decoder, monotonic, word_tokens
from steermoe.models.encoders.base import Encoded
from steermoe.models.prefix_tree import UNBIASED, Match
from steermoe.models.search import PRUNING, Hypothesis

BLANK_PENALTY = 0.01  # nats a frame, so that the silence before and after a text is not given to its words

Prefix = tuple[int, ...]


def prefix_search(logprobs: Tensor, blank: int, beam: int, bias: Match = UNBIASED) -> list[tuple[Prefix, float]]:
    """The likeliest token sequences of (frames, vocabulary), each summed over its alignments; best first."""
    # For each prefix, the log-probability of its alignments that end in a blank, and in its last token.
    prefixes: dict[Prefix, list[float]] = {(): [0.0, -math.inf]}
    matches: dict[Prefix, Match] = {(): bias}
    likeliest = logprobs.topk(min(beam, logprobs.shape[1])).indices.tolist()
    for frame, top in zip(logprobs.numpy(), likeliest, strict=True):
        longer: dict[Prefix, list[float]] = defaultdict(lambda: [-math.inf, -math.inf])
        for prefix, (closed, running) in prefixes.items():
            for token in dict.fromkeys([*top, *matches[prefix].next_tokens]):
                if token != top[0] and frame[token] < frame[top[0]] - PRUNING:
                    continue
                if token == blank:
                    moves = [(prefix, 0, np.logaddexp(closed, running))]
                elif prefix[-1:] == (token,):  # a token is said again only across a blank
                    moves = [(prefix, 1, running), ((*prefix, token), 1, closed)]
                else:
                    moves = [((*prefix, token), 1, np.logaddexp(closed, running))]
                for target, side, before in moves:
                    if before > -math.inf:
                        longer[target][side] = np.logaddexp(longer[target][side], before + frame[token])
        matches = {prefix: matches.get(prefix) or matches[prefix[:-1]].then(prefix[-1]) for prefix in longer}
        ranks = {prefix: np.logaddexp.reduce(sides) + matches[prefix].bonus for prefix, sides in longer.items()}
        prefixes = {prefix: longer[prefix] for prefix in sorted(ranks, key=ranks.__getitem__, reverse=True)[:beam]}
    found = [(prefix, float(np.logaddexp.reduce(sides))) for prefix, sides in prefixes.items()]
    return sorted(found, key=lambda pair: -pair[1] - matches[pair[0]].final_bonus)


def ctc_costs(logprobs: Tensor, frames: Sequence[int], targets: Sequence[Sequence[int]], blank: int) -> Tensor:
    """For each row of (batch, frames, vocabulary); 0 where the target is too long for its frames."""
    scores = logprobs.cpu() if logprobs.is_mps else logprobs  # Apple's backend has no CTC loss
    flat = torch.tensor([token for target in targets for token in target], dtype=torch.long, device=scores.device)
    lengths = torch.tensor(frames), torch.tensor([len(target) for target in targets])
    costs = F.ctc_loss(scores.transpose(0, 1), flat, *lengths, blank, reduction="none", zero_infinity=True)
    return costs.to(logprobs.device)


class CTCDecoder(Decoder):
    has_blanks = True

    def __init__(self, model: Any, base: Base) -> None:
        super().__init__(model, base)
        self.blank: int = model.config.pad_token_id
        self._symbols = {symbol for token in self.tokenizer.get_vocab() if token[0] != "<" for symbol in token}
        self._unknown = {id for token, id in self.tokenizer.get_vocab().items() if token[0] == "<"}

    def _logprobs(self, encoded: Encoded) -> Tensor:
        return self.model.ctc_head(encoded.hidden).float().log_softmax(-1)

    def tokenize(self, text: str) -> list[int]:
        """Of what the vocabulary can spell, which is usually neither capitals nor punctuation."""
        cased = (symbol if symbol in self._symbols else symbol.lower() for symbol in text.replace("’", "'"))
        plain = "".join(symbol if symbol in self._symbols else " " for symbol in cased)
        return super().tokenize(" ".join(plain.split()))

    def spell(self, tokens: Sequence[int]) -> str:
        return super().spell([token for token in tokens if token not in self._unknown])

    def search(
        self, encoded: Encoded, languages: Sequence[str | None], beam: int, biases: Sequence[Match] | None = None
    ) -> list[list[Hypothesis]]:
        clips = zip(self._logprobs(encoded).cpu(), encoded.frames, biases or [UNBIASED] * len(languages), strict=True)
        return [
            [
                Hypothesis(self.spell(tokens), logprob, len(tokens) + 1, per_token=False)
                for tokens, logprob in prefix_search(logprobs[:frames].detach(), self.blank, beam, bias)
            ]
            for logprobs, frames, bias in clips
        ]

    def spikes(self, encoded: Encoded) -> list[list[tuple[int, str]]]:
        paths = (
            row[:frames]
            for row, frames in zip(self._logprobs(encoded).argmax(-1).tolist(), encoded.frames, strict=True)
        )
        return [
            [
                (frame, self.piece(now))
                for frame, (last, now) in enumerate(pairwise([self.blank, *path]))
                if now not in (last, self.blank)
            ]
            for path in paths
        ]

    def score(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None]) -> Tensor:
        costs, _ = self.loss(encoded, texts, languages, None)
        return (-costs).masked_fill(costs == 0, -torch.inf)

    def align(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None]) -> list[Alignment]:
        """A token lasts from its peak through the blanks that follow."""
        found = []
        for text, logprobs, frames in zip(texts, self._logprobs(encoded), encoded.frames, strict=True):
            tokens, offsets = word_tokens(self, text)
            own = logprobs[:frames, [self.blank, *tokens, self.blank]].T
            starts = monotonic(torch.cat([own[:1], own[1:-1].logaddexp(own[0] - BLANK_PENALTY), own[-1:]]))[1:]
            peaks = [
                row[min(start, frames - 1) : max(end, start + 1)].max().item()
                for row, (start, end) in zip(own[1:-1], pairwise(starts), strict=True)
            ]
            found.append(Alignment(offsets, starts, peaks))
        return found

    def loss(
        self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None], stock: Encoded | None
    ) -> tuple[Tensor, Tensor | None]:
        logprobs = self._logprobs(encoded)
        costs = ctc_costs(logprobs, encoded.frames, [*map(self.tokenize, texts)], self.blank)
        if stock is None:
            return costs, None
        with torch.no_grad():
            teacher = self._logprobs(stock)
        divergence = F.kl_div(logprobs[:, : teacher.shape[1]], teacher, reduction="none", log_target=True)
        return costs, divergence.sum(-1)[stock.mask]
