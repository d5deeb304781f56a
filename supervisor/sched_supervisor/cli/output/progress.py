"""Progress goes to stderr, as a bar in a terminal and as a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from sched_protocol.text import one_line

from .text import note

_LINE_SECONDS = 0.5


class ProgressCallback(Protocol):
    def __call__(self, text: str, done: float | None = None, total: float | None = None) -> None: ...


@contextmanager
def progress_display() -> Iterator[ProgressCallback]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)

        def report(text: str, done: float | None = None, total: float | None = None) -> None:
            bar.update(task, description=one_line(text))
            if done is not None and total is not None and 0 <= done <= total < float("inf"):
                bar.update(task, completed=done, total=total)

        yield report


class _Lines:
    """This prints progress as lines. Quick work prints none."""

    def __init__(self) -> None:
        self._printed = ""
        self._printed_at = time.monotonic()

    def __call__(self, text: str, done: float | None = None, total: float | None = None) -> None:
        if text != self._printed and time.monotonic() >= self._printed_at + _LINE_SECONDS:
            self._printed = text
            self._printed_at = time.monotonic()
            note(one_line(text))
