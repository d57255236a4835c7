"""Batched beam search for a token-and-duration transducer. A beam of 1 is greedy.

The search branches on tokens alone, and each hypothesis moves on by its likeliest duration: branching on durations
too would fill the beam with one text at different frames. Hypotheses with the same tokens are merged.

They are ranked by their mean log-probability (Graves, 2012). By the sum, unclear speech would come out empty or cut
short: there is one way to write nothing, and there are many to write the words.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steermoe.models.prefix_tree import Match
from steermoe.models.search import PRUNING, continuations


@dataclass(frozen=True, slots=True)
class Path:
    tokens: tuple[int, ...]
    logprob: float
    match: Match
    state: Tensor  # of the prediction network: (1 + 2 * layers, width), its projected output first
    unread: int | None  # a last token that `state` does not include yet
    frame: int = 0
    stalled: int = 0  # tokens that it has written at this frame
    starts: tuple[int, ...] = ()  # the frame at which it wrote each token


class TransducerSearch:
    def __init__(self, model: Any, beam: int) -> None:
        self.model, self.beam = model, beam
        self.blank: int = model.config.blank_token_id

    def __call__(
        self, projected: Tensor, frames: Sequence[int], barred: Tensor, biases: Sequence[Match]
    ) -> list[list[Path]]:
        """Each clip's paths, best first. `projected` is the encoder's side of the joint network's input.

        `barred`, (clips, vocabulary), is true for the tokens that a clip may not have.
        """
        start = projected.new_zeros(
            1 + 2 * self.model.decoder.lstm.num_layers, projected.shape[-1], dtype=torch.float32
        )
        beams = [[Path((), 0.0, bias, start, self.blank)] for bias in biases]
        while True:
            # Of each clip, the paths that are furthest behind move on, so that rivals have heard about as much.
            now = [min(end, *(path.frame for path in beam)) for beam, end in zip(beams, frames, strict=True)]
            due = [(c, path) for c, beam in enumerate(beams) for path in beam if path.frame == now[c] < frames[c]]
            if not due:
                return [_ranked(beam, final=True) for beam in beams]
            clips, paths = [clip for clip, _ in due], self._predict([path for _, path in due])
            beams = [[p for p in beam if not p.frame == now[c] < frames[c]] for c, beam in enumerate(beams)]
            extended = self._extend(projected[clips, [now[clip] for clip in clips]], barred[clips], paths)
            for clip, longer in zip(clips, extended, strict=True):
                beams[clip] += longer
            for clip in set(clips):
                beams[clip] = self._prune(beams[clip])

    def _predict(self, paths: list[Path]) -> list[Path]:
        """Let the prediction network read each path's last token."""
        if not (behind := [path for path in paths if path.unread is not None]):
            return paths
        network, before = self.model.decoder, torch.stack([path.state for path in behind], 1)
        hidden = network.embedding(torch.tensor([path.unread for path in behind], device=before.device))
        after = []
        for layer in range(network.lstm.num_layers):
            hidden, cell = network.step(layer, hidden, before[1 + 2 * layer], before[2 + 2 * layer])
            after += [hidden, cell]
        states = iter(torch.stack([network.decoder_projector(hidden), *after], 1))
        return [path if path.unread is None else replace(path, state=next(states), unread=None) for path in paths]

    def _extend(self, heard: Tensor, barred: Tensor, paths: list[Path]) -> Iterator[list[Path]]:
        """Each path's continuations at its frame of `heard`, (paths, width)."""
        config = self.model.config
        logits = joint(self.model, heard, torch.stack([path.state[0] for path in paths]))
        logprobs = logits[:, : config.vocab_size].masked_fill(barred, -torch.inf).log_softmax(-1)
        rows = continuations(logprobs, self.beam, [path.match for path in paths])
        for path, row, choice in zip(paths, rows, logits[:, config.vocab_size :].argmax(-1).tolist(), strict=True):
            longer, least, move = [], max(row.values()) - PRUNING, config.durations[choice]
            for token, logprob in row.items():
                total, match = path.logprob + logprob, path.match.then(token)
                if token == self.blank:
                    longer.append(
                        Path(
                            path.tokens, total, path.match, path.state, None, path.frame + max(1, move), 0, path.starts
                        )
                    )
                elif logprob + max(0.0, match.bonus - path.match.bonus) >= least:
                    step = move or int(path.stalled + 1 >= config.max_symbols_per_step)
                    stalled = 0 if step else path.stalled + 1
                    longer.append(
                        Path(
                            (*path.tokens, token),
                            total,
                            match,
                            path.state,
                            token,
                            path.frame + step,
                            stalled,
                            (*path.starts, path.frame),
                        )
                    )
            yield longer

    def _prune(self, paths: list[Path]) -> list[Path]:
        """Paths with the same tokens are alignments of one text: the likeliest goes on, with the probability of all."""
        merged: dict[tuple[int, ...], Path] = {}
        for path in sorted(paths, key=lambda path: -path.logprob):
            if first := merged.get(path.tokens):
                merged[path.tokens] = replace(first, logprob=float(np.logaddexp(first.logprob, path.logprob)))
            else:
                merged[path.tokens] = path
        return _ranked(list(merged.values()))[: self.beam]


def _ranked(paths: list[Path], final: bool = False) -> list[Path]:
    """Each is scaled to the length of the longest, so that a phrase's bonus counts in nats."""
    longest = 1 + max(len(path.tokens) for path in paths)

    def score(path: Path) -> float:
        return path.logprob * longest / (1 + len(path.tokens)) + (path.match.final_bonus if final else path.match.bonus)

    return sorted(paths, key=score, reverse=True)


def joint(model: Any, heard: Tensor, predicted: Tensor) -> Tensor:
    """The joint network's logits, (..., vocabulary + durations), from its two projected inputs."""
    return model.joint.head((heard + predicted).relu().to(model.dtype)).float()
