"""A second opinion on a clip's language, for where the head is unsure.

It is a linear discriminant on the clip's mean frame, fitted in closed form. It knows only the languages of its
training data, so it mostly shares out what the head gave to those, and takes little from any other.
"""

from collections.abc import Collection, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SURE = 0.9  # a probability at which the head's choice stands
SHRINKAGE = 0.6  # of the covariance, towards its diagonal
SHARING = 20.0  # nats for each unit of likeness, among the known languages
TAKING, ALIKE = 15.0, 0.1  # nats for each unit of likeness above the second figure, against all languages
RULED_OUT = -1e4  # finite, so that a softmax over nothing else stays a number


def among(logprobs: Tensor, codes: Collection[str], languages: Sequence[Sequence[str]]) -> Tensor:
    """(clips, parts, codes): the same among each clip's `languages` (empty: any)."""
    allowed = torch.tensor([[not own or code in own for code in codes] for own in languages], device=logprobs.device)
    return logprobs.masked_fill(~allowed[:, None], RULED_OUT).log_softmax(-1)


class LanguageProbe(nn.Module):
    centre: Tensor
    spread: Tensor
    directions: Tensor

    def __init__(self, languages: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("directions", torch.zeros(languages, width))

    def fit(self, features: Sequence[Tensor]) -> None:
        """From one (clips, width) tensor a language."""
        means = torch.stack([own.mean(0) for own in features])
        within = torch.cat([own - mean for own, mean in zip(features, means, strict=True)])
        self.centre, self.spread = means.mean(0), within.std(0).clamp(min=1e-6)
        within, means = within / self.spread, (means - self.centre) / self.spread
        covariance = (within.T @ within / len(within)).lerp(torch.eye(len(self.centre)).to(within), SHRINKAGE)
        directions = torch.linalg.solve(covariance, means.T).T
        # Scaled so that a language's own mean has a likeness of 1.
        self.directions = (directions / (F.normalize(means) * directions).sum(1, keepdim=True)).contiguous()

    def forward(self, features: Tensor, logprobs: Tensor, known: list[int]) -> Tensor:
        """Revise the head's (clips, languages), of which the columns `known` are this probe's."""
        likeness = F.normalize((features - self.centre) / self.spread) @ self.directions.T
        shared = (logprobs[:, known] + SHARING * likeness).log_softmax(1) + logprobs[:, known].logsumexp(1, True)
        revised = logprobs.clone()
        revised[:, known] = shared + TAKING * (likeness - ALIKE).relu()
        return logprobs.where(logprobs.amax(1, True).exp() >= SURE, revised.log_softmax(1))
