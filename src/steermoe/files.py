"""Writing a file so that a kill leaves the old one or the new one, never half of either."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from steermoe.errors import naming


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which then takes the place of `path`."""
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]  # the name itself may be too long to add to
    partial = path.with_name(f".{digest}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with naming(path), replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
