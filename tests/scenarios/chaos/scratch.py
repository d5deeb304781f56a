"""A supervisor for the long forms, which run outside pytest."""

from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from tempfile import TemporaryDirectory

from tests.harness import Supervisor


@contextmanager
def scratch_supervisor() -> Iterator[Supervisor]:
    with TemporaryDirectory(prefix="sched-") as folder:
        supervisor = Supervisor(folder)
        try:
            yield supervisor
        finally:
            with redirect_stdout(StringIO()):  # closing prints the log, for pytest
                supervisor.close()
