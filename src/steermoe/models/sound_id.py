"""Which sound a clip without speech holds, or that it is none of those that were taught."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

UNKNOWN = "unknown"  # the answer of a training row that is none of the sounds, and the name of such a clip
STATISTICS = 3


def sound_features(layers: Sequence[Tensor]) -> Tensor:
    """From each layer's (frames, width), one vector: the mean, deviation and maximum of its normalised frames."""
    frames = F.layer_norm(torch.stack([*layers]).float(), layers[0].shape[-1:])
    return torch.cat([frames.mean(1), frames.std(1, correction=0), frames.amax(1)]).flatten()


class SoundClassifier(nn.Module):
    """Linear, with a score near 1 for the sound that is heard and near 0 for the others."""

    centre: Tensor  # (features,)
    spread: Tensor  # (features,)
    weight: Tensor  # (sounds, features)
    bias: Tensor  # (sounds,)
    threshold: Tensor  # a clip with no score above it is unknown

    def __init__(self, names: Sequence[str], layers: int, width: int) -> None:
        super().__init__()
        self.names, features = tuple(names), STATISTICS * layers * width
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("weight", torch.zeros(len(names), features))
        self.register_buffer("bias", torch.zeros(len(names)))
        self.register_buffer("threshold", torch.tensor(0.0))

    def standardised(self, features: Tensor) -> Tensor:
        return F.normalize((features - self.centre) / self.spread, dim=-1)

    def name(self, features: Tensor) -> str:
        score, index = F.linear(self.standardised(features), self.weight, self.bias).max(0)
        return self.names[index] if score > self.threshold else UNKNOWN
