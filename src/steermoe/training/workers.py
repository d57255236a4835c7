"""Decoding audio in other processes."""

import gc
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from torch.utils.data import DataLoader

T = TypeVar("T")
R = TypeVar("R")


class _Itself:
    """A dataset whose indices are its items, so that a worker is sent its work and needs no copy of the corpus."""

    def __getitem__(self, item: T) -> T:
        return item


def in_workers(work: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """`map`, in order, in as many other processes."""
    if not workers:
        return map(work, items)
    gc.collect()  # a forked worker that freed an old FFmpeg resampler would wait for threads that it lacks
    loader: Any = DataLoader
    return iter(loader(_Itself(), sampler=items, batch_size=None, collate_fn=work, num_workers=workers))
