"""Reporting losses to TensorBoard, or to any other tracker that accelerate knows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from steermoe.errors import SteerMoEError

Report = Callable[[Mapping[str, float], int], None]  # values by name, and the step


def check_trackers(names: Sequence[str]) -> None:
    if names:
        from accelerate.tracking import get_available_trackers  # a second to import

        installed = [str(tracker) for tracker in get_available_trackers()]
        if missing := [name for name in names if name not in installed]:
            found = ", ".join(installed) or "none"
            raise SteerMoEError(f"run.trackers: {missing[0]} is unknown or not installed (installed: {found})")


@contextmanager
def tracking(names: Sequence[str], folder: Path) -> Iterator[Report]:
    """Trackers that keep files put them in `folder`."""
    trackers = []
    if names:
        from accelerate import PartialState
        from accelerate.tracking import LOGGER_TYPE_TO_CLASS

        PartialState()  # they ask it whether this is the first rank
        for kind in (LOGGER_TYPE_TO_CLASS[name] for name in names):
            trackers.append(kind("steermoe", folder) if kind.requires_logging_directory else kind("steermoe"))
            trackers[-1].start()

    def report(values: Mapping[str, float], step: int) -> None:
        for tracker in trackers:
            tracker.log(values, step=step)

    try:
        yield report
    finally:
        for tracker in trackers:
            tracker.finish()
