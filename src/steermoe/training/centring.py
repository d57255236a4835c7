"""Training the router as if its input had a mean of zero.

An encoder's frames share a large mean. Left in, it takes most of each update, so that every frame
picks the same few experts and the mixture decays into one constant shift. With `m` that mean,
`W h + b = W (h - m) + c` where `c = b + W m`. The optimiser works on `W` and `c`; the model keeps `W` and `b`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from steermoe.audio.reading import Waveform
from steermoe.models.aligner import Steering
from steermoe.models.network import Network

SPREAD = 1.0  # the typical size of a new router's logits: each frame starts with a few experts of its own


class Centring:
    @torch.no_grad()
    def __init__(self, network: Network, steering: Steering, clips: Sequence[Waveform]) -> None:
        self.router, (layers, experts, _) = steering.router, steering.vectors.shape
        frames: list[list[Tensor]] = [[] for _ in range(layers)]

        def record(layer: int, hidden: Tensor) -> Tensor:
            frames[layer].append(hidden[0, ::4].float())
            return hidden

        for clip in clips:
            network.encoder.encode([clip], network.tail, record)
        self.frames = torch.stack([torch.cat(layer) for layer in frames])  # (layers, frames, width)
        # Medians stand in for means, since a few frames have values hundreds of times the others'.
        self.means = self.frames.median(1).values.repeat_interleave(experts, 0)  # one for each row of the router
        network.placement.ranks.agree([self.means])

    def _offset(self) -> Tensor:
        return (self.router.weight * self.means).sum(1)

    @torch.no_grad()
    def initialize(self) -> None:
        """Scale a new router so that its gates differ between frames from the first step."""
        weight = self.router.weight.unflatten(0, (len(self.frames), -1))  # (layers, experts, width)
        logits = self.frames @ weight.mT - self._offset().view(len(weight), 1, -1)
        weight *= SPREAD / logits.abs().flatten(1).median(1).values[:, None, None].clamp(min=1e-6)
        self.router.bias.copy_(-self._offset())

    def centre(self, gradients: Mapping[Any, Tensor]) -> None:
        gradients[self.router.weight].sub_(gradients[self.router.bias][:, None] * self.means)

    @contextmanager
    def centred(self) -> Iterator[None]:
        """Inside, the router's bias is `c`."""
        self.router.bias.data += self._offset().detach()
        yield
        self.router.bias.data -= self._offset().detach()
