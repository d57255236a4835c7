"""The LLM's state after the last prompt, so that examples and a transcript are not read again for each question."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Cache = Any  # one of transformers', or Granite's


def _shared(first: Tensor, second: Tensor) -> int:
    """The number of positions that two (positions, width) inputs begin with alike."""
    return int((first[: len(second)] == second[: len(first)]).all(1).cumprod(0).sum())


def _cropped(cache: Cache, positions: int) -> Cache:
    """A layer grows by making new tensors, so a copy may share the old ones."""
    own = copy.copy(cache)
    own.layers = [*map(copy.copy, cache.layers)]
    for layer in own.layers:
        layer.keys, layer.values = layer.keys[..., :positions, :], layer.values[..., :positions, :]
    return own


class LastPrefix:
    def __init__(self) -> None:
        self._last: tuple[Tensor, Cache] | None = None

    def skip(
        self, inputs: Sequence[Tensor], read: Callable[[Cache | None, Tensor], Cache]
    ) -> tuple[list[Tensor], Cache | None]:
        """The inputs without what they all begin with, and the state after that. `read` extends a state."""
        common = inputs[0][: min(min(_shared(inputs[0], own), len(own) - 1) for own in inputs)]
        if not len(common):
            return [*inputs], None
        known = _shared(self._last[0], common) if self._last else 0
        cache = _cropped(self._last[1], known) if self._last and known else None
        if known < len(common):
            self._last = None
            cache = read(cache, common[known:])
            self._last = common, _cropped(cache, len(common))
        assert cache is not None
        cache.reorder_cache(torch.zeros(len(inputs), dtype=torch.long, device=common.device))
        return [own[len(common) :] for own in inputs], cache
