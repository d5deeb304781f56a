"""Environment variables tell the processes that a program starts where their requests go."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

UNDER_TEST = "SCHED_UNDER_TEST"
"""A test sets it for its subprocesses, to keep them from the address that its own environment names."""


@contextmanager
def variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set these variables during the block. None removes one."""

    def assign(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    assign(values)
    try:
        yield
    finally:
        assign(before)
