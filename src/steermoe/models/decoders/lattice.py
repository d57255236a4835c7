"""The forward-backward algorithm on the lattice of a token-and-duration transducer (TDT; Xu and others, 2023).

A node is a frame and the number of tokens written so far. Each arc writes the next token or a blank, and moves on by
one of the model's durations. A blank moves at least one frame. A path ends with a blank that lands on the clip's end.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

IMPOSSIBLE = -1e30  # a log-probability; finite, so that sums and differences of it stay numbers


@dataclass(frozen=True)
class Posteriors:
    logprob: Tensor  # (clips,) of each text, summed over its alignments
    blanks: Tensor  # (clips, frames, tokens + 1, durations): the probability that an alignment takes each arc
    labels: Tensor  # the same for the arcs that write a token


@torch.no_grad()
def forward_backward(
    blanks: Tensor, labels: Tensor, durations: Sequence[int], frames: Tensor, tokens: Tensor
) -> Posteriors:
    """From the arcs' log-probabilities, each (clips, frames, tokens + 1, durations), and each clip's two lengths.

    `durations` count up from 0.
    """
    clips, length, width, _ = blanks.shape
    reach, rows = durations[-1], torch.arange(clips, device=blanks.device)
    time = torch.arange(length, device=blanks.device)[None, :, None, None]
    written = torch.arange(width, device=blanks.device)[None, None, :, None]
    moves = torch.tensor(durations, device=blanks.device)
    frames_4d, tokens_4d = frames[:, None, None, None], tokens[:, None, None, None]
    # Tokens of duration 0 chain within a frame. With their running sum, one logcumsumexp follows a whole chain.
    chain = F.pad(labels[:, :, :-1, 0].cumsum(2), (1, 0))
    blanks = blanks.masked_fill((time + moves > frames_4d) | (moves == 0) | (written > tokens_4d), IMPOSSIBLE)
    labels = labels.masked_fill((time + moves >= frames_4d) | (written >= tokens_4d), IMPOSSIBLE)
    arcs = torch.stack([blanks[..., 1:], labels[..., 1:]]).permute(2, 0, 4, 1, 3)  # (frames, 2, reach, clips, width)

    # Both arrays have a spare column, so that a token's arcs are a slice that is shifted by one.
    alpha = blanks.new_full((length + reach, clips, width + 1), IMPOSSIBLE)
    alpha[0, :, 0] = 0
    for frame in range(length):
        here = alpha[frame, :, :-1]
        here.copy_((here - chain[:, frame]).logcumsumexp(1) + chain[:, frame])
        ahead, (blank, label) = alpha[frame + 1 : frame + 1 + reach], here + arcs[frame]
        ahead[..., :-1] = ahead[..., :-1].logaddexp(blank)
        ahead[..., 1:] = ahead[..., 1:].logaddexp(label)

    beta = torch.full_like(alpha, IMPOSSIBLE)
    beta[frames, rows, tokens] = 0
    for frame in reversed(range(length)):
        ahead = beta[frame + 1 : frame + 1 + reach]
        leaving = (arcs[frame] + torch.stack([ahead[..., :-1], ahead[..., 1:]])).logsumexp((0, 1))
        onward = (leaving + chain[:, frame]).flip(1).logcumsumexp(1).flip(1) - chain[:, frame]
        beta[frame, :, :-1] = beta[frame, :, :-1].maximum(onward)  # a shorter clip's end is already there

    logprob = beta[0, :, 0]
    before = (alpha[:length, :, :-1] - logprob[:, None]).transpose(0, 1)[..., None]
    after = beta.unfold(0, reach + 1, 1).transpose(0, 1)  # (clips, frames, width + 1, durations)
    return Posteriors(logprob, (before + blanks + after[:, :, :-1]).exp(), (before + labels + after[:, :, 1:]).exp())
