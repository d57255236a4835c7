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
from steermoe.models.aligner import LanguageSteering, Steering
from steermoe.models.model import SteerMoE
from steermoe.models.steered import SteeredEncoder

SPREAD = 1.0  # the typical size of a new router's logits: each frame starts with a few experts of its own


@torch.no_grad()
def layer_frames(encoder: SteeredEncoder, clips: Sequence[Waveform]) -> Tensor:
    """(steered layers, frames, width): a sample of what the steering will get, before there is any."""
    frames: list[list[Tensor]] = [[] for _ in encoder.steered_layers]

    def record(layer: int, hidden: Tensor) -> Tensor:
        frames[layer].append(hidden[0, ::4].float())
        return hidden

    for clip in clips:
        encoder.run_steered([clip], record)
    return torch.stack([torch.cat(layer) for layer in frames])


def measure_units(encoder: SteeredEncoder, steering: LanguageSteering, clips: Sequence[Waveform]) -> None:
    """Language steering needs no centring: it stores each channel's mean and standard deviation, and works in those."""
    frames = layer_frames(encoder, clips)
    deviations = frames.std(1, correction=0)
    steering.means.copy_(frames.mean(1))
    # A channel that hardly moves in this sample would be blown up by any other audio.
    steering.units.copy_(deviations.maximum(deviations.median(1, keepdim=True).values / 4).clamp(min=1e-6))


class Centring:
    @torch.no_grad()
    def __init__(self, model: SteerMoE, steering: Steering, clips: Sequence[Waveform]) -> None:
        self.router, experts = steering.router, steering.vectors.shape[1]
        self.frames = layer_frames(model.encoder, clips)
        # Medians stand in for means, since a few frames have values hundreds of times the others'.
        self.means = self.frames.median(1).values.repeat_interleave(experts, 0)  # one for each row of the router
        model.placement.ranks.agree([self.means])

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
