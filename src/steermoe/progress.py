"""Progress bars, on standard error so that standard output holds results alone."""

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def shares_terminal() -> bool:
    """Whether what is printed goes to a terminal too, and so has to go above whatever is drawn there."""
    return console.is_terminal and Console().is_terminal


def bar() -> Progress:
    """With the time left. Nothing is drawn unless a terminal shows it."""
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=shares_terminal(),
        disable=not (console.is_terminal and logging.getLogger("steermoe").isEnabledFor(logging.WARNING)),
    )


def track(items: Iterable[T], description: str, total: int, done: int = 0) -> Iterator[T]:
    """Yield `items` under a bar."""
    with bar() as progress:
        task = progress.add_task(description, total=total, completed=done)
        for item in items:
            yield item
            progress.advance(task)
