"""A launcher creates the worker processes of one generation, and learns of their exits."""

from collections.abc import Callable
from typing import Protocol

from sched_worker.messages import WorkerArgs


class Launcher(Protocol):
    def launch(self, args: WorkerArgs, mark: str, output: int) -> int:
        """Start a worker and return its pid, or raise OSError.

        The worker leads a new session, carries the mark, inherits `args.descriptors`, and writes to `output`.
        """

    def on_exit(self, pid: int, callback: Callable[[int], object]) -> None:
        """Call back from the reactor with the worker's exit code, or its negated signal."""

    def close(self) -> None:
        """No launch will follow. The exits of the workers that are left must still be reported."""
