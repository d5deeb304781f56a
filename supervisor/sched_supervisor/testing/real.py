"""A test that wants a real supervisor says so."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from sched_jobs import transport
from sched_protocol.environment import UNDER_TEST, variables


@contextmanager
def real_supervisor(address: str | os.PathLike[str] | None = None) -> Iterator[None]:
    """In this block or decorated function, requests go to this address, or where they would outside tests."""
    named = {} if address is None else {"SCHED_ADDRESS": os.fspath(address)}
    with variables({**named, UNDER_TEST: None}), transport.use(transport.configured()):
        yield
