"""Errors become messages and exit codes here."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import click

from sched_protocol import errors
from sched_protocol.text import printable


class Exit(IntEnum):
    FAILED = 1
    USAGE = 2
    UNREACHABLE = 3
    NOT_FOUND = 4
    FORBIDDEN = 5
    INTERRUPTED = 130


class Failure(click.ClickException):
    def __init__(self, message: str, code: Exit = Exit.FAILED) -> None:
        super().__init__(printable(message))
        self.exit_code = code  # type: ignore[misc]


_CODES: dict[type[Exception], Exit] = {
    errors.Unreachable: Exit.UNREACHABLE,
    errors.UnknownJob: Exit.NOT_FOUND,
    errors.UnknownRun: Exit.NOT_FOUND,
    errors.Forbidden: Exit.FORBIDDEN,
    errors.InvalidArguments: Exit.USAGE,
    ValueError: Exit.USAGE,
    errors.SchedError: Exit.FAILED,
}


@contextmanager
def errors_as_exits() -> Iterator[None]:
    """Turn what a client raises into a message and an exit code."""
    try:
        yield
    except tuple(_CODES) as error:
        code = next(code for kind, code in _CODES.items() if isinstance(error, kind))
        raise Failure(str(error), code) from None
    except KeyboardInterrupt:
        raise click.exceptions.Exit(Exit.INTERRUPTED) from None
