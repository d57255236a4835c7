"""Writing a file so that a kill leaves the old one or the new one, never half of either."""

import hashlib
import os
from pathlib import Path

from steermoe.errors import naming


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(
        f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}.partial"
    )  # a name may be long
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
