"""Two batches side by side on a CPU, each on half of torch's threads.

Threads that share one operation wait for each other after it, and read each other's caches. Apart, they do not.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from steermoe.runtime.batching import batch_by_size, map_batched

T = TypeVar("T")
R = TypeVar("R")

MOST_UNEVEN = 0.6  # the share of the work on the busier side, past which the other's threads would idle too long


def _busier(loads: Sequence[float]) -> float:
    """Its total, if each load in turn goes to the side that has less."""
    sides = [0.0, 0.0]
    for load in loads:
        sides[sides[1] < sides[0]] += load
    return max(sides)


def map_side_by_side(
    work: Callable[[list[T]], Sequence[R]], items: Sequence[T], sizes: Sequence[float], budget: float
) -> list[R]:
    """As `map_batched`, for `work` that two threads may do at once. Outside inference mode it is that."""

    def load(batch: list[int]) -> float:
        return sum(sizes[index] for index in batch)

    # Little work goes in smaller batches, so that there are enough of them to share out evenly.
    batches = sorted(batch_by_size(sizes, min(budget, sum(sizes) / 4)), key=load, reverse=True)
    worthwhile = sum(sizes) > budget and _busier([*map(load, batches)]) <= MOST_UNEVEN * sum(sizes)
    if (threads := torch.get_num_threads()) % 2 or not worthwhile or not torch.is_inference_mode_enabled():
        return map_batched(work, items, sizes, budget)
    waiting, results = iter(batches), dict[int, R]()

    @torch.inference_mode()
    def side() -> None:
        torch.get_num_threads()  # a thread's first use of torch would undo the next line
        torch.set_num_threads(threads // 2)
        try:
            for batch in waiting:
                results.update(zip(batch, work([items[index] for index in batch]), strict=True))
        finally:
            batches.clear()  # after an error, the other side stops too

    try:
        with ThreadPoolExecutor(1, "side") as pool:
            other = pool.submit(side)
            side()
            other.result()
    finally:
        torch.set_num_threads(threads)
    return [results[index] for index in range(len(items))]
