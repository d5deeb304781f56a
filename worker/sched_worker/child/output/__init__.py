"""A worker sends its pool what jobs print and log, marked with the run that it belongs to."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from .capture import OutputCapture
from .libraries import LoggingLibraries
from .log_records import LogRecords


class Output:
    def __init__(self) -> None:
        """From now on, the standard streams and the log records of this process go to the pool."""
        self.capture = OutputCapture()
        for name in ("stdout", "stderr", "__stdout__", "__stderr__"):
            setattr(sys, name, self.capture.stream)
        self._records = LogRecords(self.capture)
        self._libraries = LoggingLibraries(self.capture)
        self._own_streams: list[Any] = []
        """The application has put these in the place of `sys.stdout` and `sys.stderr`."""

    def end_boot(self, jobs: Iterable[Callable[..., Any]]) -> None:
        self._records.end_boot(jobs)
        self._own_streams = [each for each in (sys.stdout, sys.stderr) if each is not self.capture.stream]

    def end_run(self, run: int) -> None:
        self._flush(run)
        self.capture.end_run(run)

    def end_sole_run(self, run: int) -> bool:
        """End a run that had the worker to itself. False if it has closed descriptors that are needed."""
        self._flush(run)
        return self.capture.end_sole_run(run)

    def _flush(self, run: int) -> None:
        """What is still on its way would be taken for the next run's."""
        self._records.flush(run)
        self._libraries.flush()
        for stream in self._own_streams:
            with suppress(Exception):
                stream.flush()
