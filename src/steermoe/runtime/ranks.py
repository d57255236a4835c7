"""The processes of a distributed launch. Every method must be called by all of them; alone, each is trivial."""

import atexit
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from steermoe.errors import SteerMoEError

T = TypeVar("T")
R = TypeVar("R")

ROUND = 256  # results that each rank makes between two exchanges
PATIENCE = timedelta(hours=2)  # with the slowest rank, which may be downloading a model


@dataclass(frozen=True)
class Ranks:
    index: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.index :: self.count]

    def map(self, work: Callable[[Sequence[T]], Iterable[R]], items: Sequence[T], size: int = ROUND) -> Iterator[R]:
        """`work` gives a result for each item of a rank's share. Every rank gets all of them, once, in order."""
        if len(set(self._gather(len(items)))) > 1:
            raise SteerMoEError("the ranks have different data; give all of them the same manifests")
        results, size = iter(work(self.share(items))), size if self.count > 1 else 1
        while any(shares := self._gather(list(islice(results, size)))):
            yield from (shares[i % self.count][i // self.count] for i in range(sum(map(len, shares))))

    def first(self, work: Callable[[], R]) -> R:
        """Let the first rank alone do `work`, such as reading or writing a run's files. All get its result."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None]
        try:
            outcome[0] = work() if self.is_first else None
        except SteerMoEError as error:
            outcome[0] = error
        dist.broadcast_object_list(outcome, group=_group())
        if isinstance(outcome[0], SteerMoEError):
            raise outcome[0]
        return outcome[0]

    def sum(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.count > 1:
            dist.all_reduce(tensor, group=_group())
        return tensor

    def agree(self, tensors: Iterable[Tensor]) -> None:
        """Give `tensors` the first rank's values, since two GPUs may round differently."""
        for tensor in tensors if self.count > 1 else ():
            dist.broadcast(tensor.data, 0, _group())

    def _gather(self, value: T) -> list[T]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, _group())
        return values


@cache
def _group() -> Any:
    """A group's threads abort the process if they are still letting go of tensors when Python ends.

    They stop with the last reference to their group, and parts of torch never let go of the default one.
    """
    atexit.register(_leave)
    return dist.new_group(timeout=PATIENCE)


def _leave() -> None:
    _group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


def join_ranks(device: str) -> Ranks:
    """Meet the other processes of `torchrun` or `accelerate launch`, and take this one's GPU."""
    if "LOCAL_RANK" not in os.environ:
        return Ranks()
    from accelerate import PartialState

    state = PartialState(cpu=torch.device(device).type == "cpu", timeout=PATIENCE)
    if not state.is_main_process:  # all would say the same
        logging.getLogger("steermoe").setLevel(logging.ERROR)
    return Ranks(state.process_index, state.num_processes)
