"""The one exception that a user's input can cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class SteerMoEError(Exception):
    """Bad input. The message is one line that names the input and the cause."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Report a failure to read, write or validate `source` as an error that names it."""
    try:
        yield
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            cause = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
            key = ".".join(map(str, problem["loc"]))
            problems.append(f"{key}: " * bool(key) + cause.removeprefix("Value error, "))
        raise SteerMoEError(f"{source}: {'; '.join(problems)}") from error
    except OSError as error:
        raise SteerMoEError(f"{source}: {error.strerror or first_line(error)}") from error


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
