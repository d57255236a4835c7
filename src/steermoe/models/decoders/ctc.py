"""A frozen CTC layer as the head, with a prefix beam search."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from steermoe.models.encoders.base import Alignment, Draft, Encoded
from steermoe.models.search import Hypothesis

UNLIKELY = 12.0  # nats behind a frame's best token, past which a token is not tried
LINGERING = 0.01  # nats a frame, so that the silence before and after a text is not given to its words

Prefix = tuple[int, ...]


def prefix_search(logprobs: Tensor, blank: int, beam: int) -> list[tuple[Prefix, float]]:
    """The likeliest token sequences of (frames, vocabulary), each summed over its alignments; best first."""
    # For each prefix, the log-probability of its alignments that end in a blank, and in its last token.
    prefixes: dict[Prefix, list[float]] = {(): [0.0, -math.inf]}
    top = logprobs.topk(min(beam, logprobs.shape[1]))
    for scores, tokens in zip(top.values.tolist(), top.indices.tolist(), strict=True):
        longer: dict[Prefix, list[float]] = defaultdict(lambda: [-math.inf, -math.inf])
        for score, token in zip(scores, tokens, strict=True):
            if score < scores[0] - UNLIKELY:
                break
            for prefix, (closed, running) in prefixes.items():
                if token == blank:
                    moves = [(prefix, 0, np.logaddexp(closed, running))]
                elif prefix[-1:] == (token,):  # a token is said again only across a blank
                    moves = [(prefix, 1, running), ((*prefix, token), 1, closed)]
                else:
                    moves = [((*prefix, token), 1, np.logaddexp(closed, running))]
                for target, side, before in moves:
                    if before > -math.inf:
                        longer[target][side] = np.logaddexp(longer[target][side], before + score)
        prefixes = dict(sorted(longer.items(), key=lambda item: -np.logaddexp.reduce(item[1]))[:beam])
    return [(prefix, float(np.logaddexp.reduce(sides))) for prefix, sides in prefixes.items()]


def ctc_costs(logprobs: Tensor, frames: Sequence[int], targets: Sequence[Sequence[int]], blank: int) -> Tensor:
    """For each row of (batch, frames, vocabulary); 0 where the target is too long for its frames."""
    flat = torch.tensor([token for target in targets for token in target], dtype=torch.long, device=logprobs.device)
    lengths = torch.tensor(frames), torch.tensor([len(target) for target in targets])
    return F.ctc_loss(logprobs.transpose(0, 1), flat, *lengths, blank, reduction="none", zero_infinity=True)


class CTCHead:
    languages = ("en",)

    def __init__(self, layer: nn.Module, tokenizer: Any, blank: int) -> None:
        self.layer, self.tokenizer, self.blank = layer, tokenizer, blank
        self._symbols = {symbol for token in tokenizer.get_vocab() if token[0] != "<" for symbol in token}

    def _logprobs(self, encoded: Encoded) -> Tensor:
        return self.layer(encoded.hidden).float().log_softmax(-1)

    def _tokens(self, text: str) -> list[int]:
        """Of what the vocabulary can spell, which is usually neither capitals nor punctuation."""
        cased = (symbol if symbol in self._symbols else symbol.lower() for symbol in text.replace("’", "'"))
        plain = "".join(symbol if symbol in self._symbols else " " for symbol in cased)
        return self.tokenizer.encode(" ".join(plain.split()), add_special_tokens=False)

    def fits(self, text: str) -> bool:
        return True

    def targets(self, text: str) -> int:
        return max(1, len(self._tokens(text)))

    def draft(self, encoded: Encoded, languages: Sequence[Sequence[str]], beam: int) -> list[Draft]:
        drafts = []
        for logprobs, frames in zip(self._logprobs(encoded).cpu(), encoded.frames, strict=True):
            found = prefix_search(logprobs[:frames], self.blank, beam)
            # CTC scores cover the same frames whatever the words, so all are given one length.
            length, spell = len(found[0][0]) + 1, self.tokenizer.backend_tokenizer.decode
            hypotheses = [Hypothesis(spell(list(tokens)).strip(), logprob, length) for tokens, logprob in found]
            drafts.append(Draft(self.languages[0], hypotheses))
        return drafts

    def language_logprobs(self, encoded: Encoded, heard: Tensor) -> Tensor:
        return heard.new_zeros(*heard.shape[:2], 1, dtype=torch.float32)

    def score(
        self, encoded: Encoded, beams: Sequence[Sequence[str]], languages: Sequence[str]
    ) -> list[list[Hypothesis]]:
        found = []
        for logprobs, frames, beam in zip(self._logprobs(encoded), encoded.frames, beams, strict=True):
            targets = [self._tokens(text) for text in beam]
            costs = ctc_costs(logprobs.expand(len(beam), -1, -1), [frames] * len(beam), targets, self.blank)
            scores = (-costs).masked_fill(costs == 0, -torch.inf).tolist()
            found.append(
                [Hypothesis(text, score, len(targets[0]) + 1) for text, score in zip(beam, scores, strict=True)]
            )
        return found

    def align(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str]) -> list[Alignment]:
        """A token lasts from its peak through the blanks that follow."""
        found = []
        for text, logprobs in zip(texts, self._logprobs(encoded), strict=True):
            words = [(word.start(), token) for word in re.finditer(r"\S+", text) for token in self._tokens(word[0])]
            own = logprobs[:, [self.blank, *(token for _, token in words), self.blank]].T
            own[1:-1] = own[1:-1].logaddexp(own[0] - LINGERING)
            found.append(Alignment([start for start, _ in words], own))
        return found

    def costs(
        self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None], stock: Encoded | None
    ) -> tuple[Tensor, Tensor | None]:
        logprobs = self._logprobs(encoded)
        costs = ctc_costs(logprobs, encoded.frames, [self._tokens(text) for text in texts], self.blank)
        if stock is None:
            return costs, None
        with torch.no_grad():
            teacher = self._logprobs(stock)
        divergence = F.kl_div(logprobs[:, : teacher.shape[1]], teacher, reduction="none", log_target=True)
        return costs, divergence.sum(-1)[stock.mask]
