"""The one batcher: items of like size go together, so that little work is spent on padding."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
K = TypeVar("K", bound=Hashable)


def batch_by_size(sizes: Sequence[float], budget: float) -> list[list[int]]:
    """Group indices so that count x largest size fits `budget`. An item above it goes alone."""
    batches: list[list[int]] = []
    for index in sorted(range(len(sizes)), key=lambda i: -sizes[i]):
        if batches and (len(batches[-1]) + 1) * sizes[batches[-1][0]] <= budget:
            batches[-1].append(index)
        else:
            batches.append([index])
    return batches


def map_batched(
    work: Callable[[list[T]], Sequence[R]], items: Sequence[T], sizes: Sequence[float], budget: float
) -> list[R]:
    """Apply `work` batch by batch, and return its results in the order of `items`."""
    results: dict[int, R] = {}
    for batch in batch_by_size(sizes, budget):
        results.update(zip(batch, work([items[i] for i in batch]), strict=True))
    return [results[i] for i in range(len(items))]


def map_grouped(work: Callable[[K, list[T]], Sequence[R]], items: Sequence[T], keys: Sequence[K]) -> list[R]:
    """Apply `work` to the items of each key, and return its results in the order of `items`."""
    results = {
        key: iter(work(key, [item for item, own in zip(items, keys, strict=True) if own == key]))
        for key in dict.fromkeys(keys)
    }
    return [next(results[key]) for key in keys]
