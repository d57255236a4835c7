"""The only trained part: steering inside the encoder, and the projection into the LLM, and the context modules."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from steermoe.models.llm.cross_attention import CrossAttention
from steermoe.models.lora import LoRA


class Steering(nn.Module):
    """A mixture of steering vectors after each encoder layer, with one router for all layers."""

    def __init__(self, layers: int, experts: int, width: int) -> None:
        super().__init__()
        self.router = nn.Linear(width, layers * experts)
        self.vectors = nn.Parameter(0.01 * torch.randn(layers, experts, width))
        self.scales = nn.Parameter(torch.full((layers,), 0.1))

    def logits(self, layer: int, hidden: Tensor) -> Tensor:
        """(..., width) -> (..., experts), from this layer's rows of the router alone."""
        experts = self.vectors.shape[1]
        rows = slice(layer * experts, (layer + 1) * experts)
        return F.linear(hidden.float(), self.router.weight[rows], self.router.bias[rows])

    def gates(self, layer: int, hidden: Tensor) -> Tensor:
        return self.logits(layer, hidden).softmax(-1)

    def forward(self, layer: int, hidden: Tensor) -> Tensor:
        shift = self.gates(layer, hidden) @ (self.scales[layer] * self.vectors[layer])
        return hidden + shift.to(hidden.dtype)


class LanguageSteering(Steering):
    """Steering that the turn's language selects: each language has its own vector and its own bias on the gates.

    A Conformer's layers differ a hundredfold in scale, so the router and the vectors work in each layer's own units.
    A language that was never trained is not steered at all.
    """

    means: Tensor
    units: Tensor
    trained: Tensor

    def __init__(self, layers: int, experts: int, width: int, languages: Sequence[str]) -> None:
        super().__init__(layers, experts, width)
        self.languages = list(languages)
        rows = len(languages) + 1  # the last is for no language
        self.language_vectors = nn.Parameter(torch.zeros(layers, rows, width))
        self.language_gates = nn.Parameter(torch.zeros(layers, rows, experts))
        self.register_buffer("means", torch.zeros(layers, width))
        self.register_buffer("units", torch.ones(layers, width))
        self.register_buffer("trained", torch.zeros(rows))

    def indices(self, languages: Sequence[str | None]) -> Tensor:
        rows = [self.languages.index(code) if code in self.languages else -1 for code in languages]
        return torch.tensor(rows, device=self.trained.device)

    def gates(self, layer: int, hidden: Tensor, languages: Tensor | None = None) -> Tensor:
        """(clips, frames, width) -> (clips, frames, experts), for `languages`, (clips,), from `indices`."""
        logits = self.logits(layer, (hidden - self.means[layer]) / self.units[layer])
        return (logits if languages is None else logits + self.language_gates[layer, languages, None]).softmax(-1)

    def forward(self, layer: int, hidden: Tensor, languages: Tensor | None = None) -> Tensor:
        if languages is None:
            return hidden
        shift = (
            self.gates(layer, hidden, languages) @ self.vectors[layer] + self.language_vectors[layer, languages, None]
        )
        size = self.trained[languages, None, None] * self.scales[layer] * self.units[layer]
        return hidden + (size * shift).to(hidden.dtype)


def pool(hidden: Tensor, mask: Tensor, size: int, how: str) -> Tensor:
    """(batch, frames, width) -> (batch, ceil(frames / size), width). Frames outside `mask` do not count."""
    padding = -hidden.shape[1] % size
    groups = F.pad(hidden, (0, 0, 0, padding)).unflatten(1, (-1, size))
    real = F.pad(mask, (0, padding)).unflatten(1, (-1, size))[..., None]
    if how == "max":
        return groups.masked_fill(~real, -torch.inf).amax(2).masked_fill(~real.any(2), 0)
    return (groups * real).sum(2) / real.sum(2).clamp(min=1)


def projection(width: int, llm_width: int, rank: int | None) -> nn.Sequential:
    """One linear layer to the LLM's width, whole or as the product of two of `rank`."""
    if rank is None:
        return nn.Sequential(nn.Linear(width, llm_width))
    return nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, llm_width))


class Aligner(nn.Module):
    """Its weights stay in float32 whatever the precision of the frozen models."""

    def __init__(self) -> None:
        super().__init__()
        self.steering: Steering | None = None
        self.projection: nn.Sequential | None = None
        self.cue: nn.Parameter | None = None  # (tokens, LLM width), after compressed or aligned audio tokens
        self.lora: LoRA | None = None
        self.llm_lora: LoRA | None = None
        self.attention: CrossAttention | None = None
        self.kept: Steering | None = None  # the steering that the projection was trained with, if that has moved since

    @property
    def size(self) -> int:
        return sum(parameter.numel() for group in self.groups().values() for parameter in group)

    def groups(self) -> dict[str, list[nn.Parameter]]:
        """The parameters by the name of their learning rate."""
        groups = {}
        if self.steering is not None:
            groups["vectors"] = [self.steering.vectors]
            groups["scales"] = [self.steering.scales]
            groups["router"] = list(self.steering.router.parameters())
        if isinstance(self.steering, LanguageSteering):
            groups["vectors"] += [self.steering.language_vectors, self.steering.language_gates]
        if self.projection is not None:
            groups["projection"], groups["bias"] = ([parameter] for parameter in self.projection[-1].parameters())
            if len(self.projection) > 1:
                groups["reduction"] = list(self.projection[0].parameters())
        if self.cue is not None:
            groups["cue"] = [self.cue]
        for name, lora in (("lora", self.lora), ("llm_lora", self.llm_lora)):
            if lora is not None:
                groups[name] = list(lora.parameters())
        if self.attention is not None:
            groups["context"] = [parameter for parameter in self.attention.parameters() if parameter.ndim]
            groups["gates"] = [parameter for parameter in self.attention.parameters() if not parameter.ndim]
        return groups
