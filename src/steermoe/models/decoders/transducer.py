"""Parakeet's token-and-duration transducer (TDT) as the decoder. It cannot be told a language; steering does that."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import regex
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from steermoe.models.config import Base
from steermoe.models.decoders.base import Alignment, Decoder, word_tokens
from steermoe.models.decoders.lattice import Posteriors, forward_backward
from steermoe.models.decoders.transducer_search import Path, TransducerSearch, joint
from steermoe.models.encoders.base import Encoded, length_mask
from steermoe.models.prefix_tree import UNBIASED, Match
from steermoe.models.search import Hypothesis

# From the card of nvidia/parakeet-tdt-0.6b-v3; its config does not list them. Earlier releases know English alone.
EUROPEAN = tuple("bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk".split())  # noqa: SIM905
UNKNOWN = "<unk>"
NODES_AT_ONCE = {"cpu": 2**8, "cuda": 2**15}  # of a lattice; all its logits together would take gigabytes
NEGLIGIBLE = 1e-5  # a node's posterior, below which it gets no gradient
# Of those that are not written in Latin letters. A turn is written in its language's script, with Latin for names.
SCRIPTS = {"bg": "Cyrillic", "el": "Greek", "ru": "Cyrillic", "uk": "Cyrillic"}
# Letters that the vocabulary of v3 lacks. It writes its unknown token for them, so they need the language.
UNSPELT_LETTERS = {"el": "ς", "ro": "ț"}
_PLAIN_SIGNS = str.maketrans("’‘;–—", "'',  ")


class TransducerDecoder(Decoder):
    has_blanks = True

    def __init__(self, model: Any, base: Base) -> None:
        super().__init__(model, base)
        model.decoder.float()  # the prediction network is small, and not every device has an LSTM in half precision
        self.blank: int = model.config.blank_token_id
        self.durations: list[int] = list(model.config.durations)
        vocabulary = self.tokenizer.get_vocab()
        self.languages = EUROPEAN if "я" in vocabulary else ("en",)
        self._symbols = {symbol for token in vocabulary if token[0] != "<" for symbol in token}
        self._controls = {
            vocabulary[token] for token in filter(regex.compile(r"<.+>").fullmatch, vocabulary.keys() - {UNKNOWN})
        }
        self._in_script = {
            script: torch.zeros(model.config.vocab_size, dtype=torch.bool) for script in SCRIPTS.values()
        }
        for script, tokens in self._in_script.items():
            tokens[[vocabulary[token] for token in filter(regex.compile(rf"\p{{{script}}}").search, vocabulary)]] = True

    def _barred(self, language: str | None) -> Tensor:
        """(vocabulary,): true for the tokens in a script that `language` is not written in."""
        others = [own for script, own in self._in_script.items() if language and script != SCRIPTS.get(language)]
        return reduce(torch.logical_or, others, torch.zeros(self.model.config.vocab_size, dtype=torch.bool))

    def tokenize(self, text: str) -> list[int]:
        """Signs that the vocabulary lacks, such as quotation marks, are left out. Such letters are unknown tokens."""
        kept = (s for s in text.translate(_PLAIN_SIGNS) if s in self._symbols or s.isspace() or s.isalpha())
        return super().tokenize(" ".join("".join(kept).split()))

    def spell(self, tokens: Sequence[int], language: str | None = None) -> str:
        text = super().spell([token for token in tokens if token not in self._controls])
        text = regex.sub(rf"(?<=\w){UNKNOWN}|{UNKNOWN}(?=\w)", UNSPELT_LETTERS.get(language or "", ""), text)
        return " ".join(text.replace(UNKNOWN, "").split())

    def search(
        self, encoded: Encoded, languages: Sequence[str | None], beam: int, biases: Sequence[Match] | None = None
    ) -> list[list[Hypothesis]]:
        found = self._paths(encoded, languages, beam, biases)
        return [
            [Hypothesis(self.spell(p.tokens, language), p.logprob, len(p.tokens) + 1) for p in paths]
            for paths, language in zip(found, languages, strict=True)
        ]

    def spikes(self, encoded: Encoded) -> list[list[tuple[int, str]]]:
        found = self._paths(encoded, [None] * len(encoded.frames), 1)
        return [list(zip(best.starts, map(self.piece, best.tokens), strict=True)) for best, *_ in found]

    def _paths(
        self, encoded: Encoded, languages: Sequence[str | None], beam: int, biases: Sequence[Match] | None = None
    ) -> list[list[Path]]:
        projected = self.model.encoder_projector(encoded.hidden)
        barred = torch.stack([*map(self._barred, languages)]).to(projected.device)
        return TransducerSearch(self.model, beam)(
            projected, encoded.frames, barred, biases or [UNBIASED] * len(languages)
        )

    def _predictions(self, texts: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """After each number of a text's tokens: the prediction network's output, and the token that comes next."""
        rows = [torch.tensor([self.blank, *tokens, self.blank]) for tokens in texts]
        tokens = pad_sequence(rows, batch_first=True, padding_value=self.blank).to(self.model.device)
        with torch.no_grad():
            return self.model.decoder(tokens[:, :-1]), tokens[:, 1:]

    def _node_logprobs(self, heard: Tensor, predicted: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the tokens and of the durations, at `nodes`: (3, count) clips, frames and tokens written."""
        clips, frames, written = nodes
        inputs = heard.flatten(0, 1).index_select(0, clips * heard.shape[1] + frames), predicted[clips, written]
        tokens, durations = joint(self.model, *inputs).split([self.model.config.vocab_size, len(self.durations)], 1)
        return tokens.log_softmax(-1), durations.log_softmax(-1)

    def _arcs(self, heard: Tensor, predicted: Tensor, following: Tensor, nodes: Tensor) -> Tensor:
        """(nodes, 2, durations): the log-probabilities of the arcs that write a blank, and the next token."""

        def arcs(heard: Tensor, nodes: Tensor) -> Tensor:
            tokens, durations = self._node_logprobs(heard, predicted, nodes)
            wanted = F.pad(following[nodes[0], nodes[2], None], (1, 0), value=self.blank)
            return tokens.gather(1, wanted)[..., None] + durations[:, None]

        chunks = nodes.split(NODES_AT_ONCE.get(heard.device.type, NODES_AT_ONCE["cpu"]), 1)
        return torch.cat([checkpoint(arcs, heard, chunk, use_reentrant=False) for chunk in chunks])

    @torch.no_grad()
    def _lattice(self, encoded: Encoded, texts: Sequence[Sequence[int]]) -> tuple[Tensor, Posteriors]:
        """The log-probabilities of the arcs that write the next token, and the posteriors of all arcs."""
        heard = self.model.encoder_projector(encoded.hidden).float()
        predicted, following = self._predictions(texts)
        real = encoded.mask[:, :, None] & length_mask([len(tokens) + 1 for tokens in texts], predicted)[:, None]
        found = self._arcs(heard, predicted, following, real.nonzero().T)
        blanks, labels = found.new_zeros(*real.shape, *found.shape[1:]).index_put((real,), found).unbind(3)
        lengths = (torch.tensor(own, device=heard.device) for own in (encoded.frames, [*map(len, texts)]))
        return labels, forward_backward(blanks, labels, self.durations, *lengths)

    def score(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None]) -> Tensor:
        tokens = [*map(self.tokenize, texts)]
        posteriors = self._lattice(encoded, tokens)[1]
        if not (encoded.hidden.requires_grad and torch.is_grad_enabled()):
            return posteriors.logprob
        # The gradient of the log-probability by an arc's is that arc's posterior, which is nothing at most nodes.
        weights = torch.stack([posteriors.blanks, posteriors.labels], 3)
        visited = weights.sum((3, 4)) > NEGLIGIBLE
        nodes, heard = visited.nonzero().T, self.model.encoder_projector(encoded.hidden).float()
        terms = (weights[visited] * self._arcs(heard, *self._predictions(tokens), nodes)).sum((1, 2))
        return posteriors.logprob.index_add(0, nodes[0], terms - terms.detach())

    def align(self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None]) -> list[Alignment]:
        """A token starts at the median of the frames at which alignments write it."""
        spelt = [word_tokens(self, text) for text in texts]
        labels, posteriors = self._lattice(encoded, [tokens for tokens, _ in spelt])
        written = posteriors.labels.sum(3)  # (clips, frames, tokens)
        starts = (written.cumsum(1) < 0.5).sum(1).tolist()
        logprobs = (written * labels.logsumexp(3).clamp(max=0).exp()).sum(1).log().tolist()
        found = []
        for (tokens, offsets), frames, own, length in zip(spelt, starts, logprobs, encoded.frames, strict=True):
            frames = frames[: len(tokens)]
            end = min(frames[-1] + self.durations[-1], length) if frames else 0
            found.append(Alignment(offsets, [*frames, end], own[: len(tokens)]))
        return found

    def loss(
        self, encoded: Encoded, texts: Sequence[str], languages: Sequence[str | None], stock: Encoded | None
    ) -> tuple[Tensor, Tensor | None]:
        """The divergence is taken at the nodes that most of the stock encoder's alignments pass through."""
        costs = -self.score(encoded, texts, languages)
        if stock is None:
            return costs, None
        tokens = [*map(self.tokenize, texts)]
        predicted, _ = self._predictions(tokens)
        with torch.no_grad():
            posteriors = self._lattice(stock, tokens)[1]
            nodes = ((posteriors.blanks + posteriors.labels).sum(3) > 0.5).nonzero().T
        ours, theirs = (
            torch.cat(self._node_logprobs(self.model.encoder_projector(side.hidden).float(), predicted, nodes), 1)
            for side in (encoded, stock)
        )
        return costs, F.kl_div(ours, theirs.detach(), reduction="none", log_target=True).sum(1)
