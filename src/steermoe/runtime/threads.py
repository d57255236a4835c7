"""Two batches side by side on a CPU, each on half of torch's threads.

Threads that share one operation wait for each other after it, and read each other's caches. Apart, they do not.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from steermoe.runtime.batching import map_batched

T = TypeVar("T")
R = TypeVar("R")

MOST_UNEVEN = 0.6  # the share of the work in the larger half, past which the other's threads would idle too long


def _halves(sizes: Sequence[float]) -> tuple[list[list[int]], float]:
    """Their indices, and the size of the larger."""
    halves: list[list[int]] = [[], []]
    totals = [0.0, 0.0]
    for index in sorted(range(len(sizes)), key=lambda i: -sizes[i]):
        smaller = totals.index(min(totals))
        halves[smaller].append(index)
        totals[smaller] += sizes[index]
    return halves, max(totals)


def map_side_by_side(
    work: Callable[[list[T]], Sequence[R]], items: Sequence[T], sizes: Sequence[float], budget: float
) -> list[R]:
    """As `map_batched`, for `work` that two threads may do at once. Outside inference mode it is that."""
    threads, (halves, larger) = torch.get_num_threads(), _halves(sizes)
    worthwhile = sum(sizes) > budget and larger <= MOST_UNEVEN * sum(sizes)
    if threads % 2 or not worthwhile or not torch.is_inference_mode_enabled():
        return map_batched(work, items, sizes, budget)

    @torch.inference_mode()
    def half(own: list[int]) -> dict[int, R]:
        torch.get_num_threads()  # a thread's first use of torch would undo the next line
        torch.set_num_threads(threads // 2)
        return dict(zip(own, map_batched(work, [items[i] for i in own], [sizes[i] for i in own], budget), strict=True))

    try:
        with ThreadPoolExecutor(1, "half") as pool:
            other = pool.submit(half, halves[1])
            results = half(halves[0]) | other.result()
    finally:
        torch.set_num_threads(threads)
    return [results[index] for index in range(len(items))]
