"""A launcher creates the worker processes of one generation, and learns of their exits."""

import signal
from collections.abc import Callable
from typing import NamedTuple, Protocol

from sched_worker.messages import Launched, WorkerArgs
from sched_worker.system.process_tree import describe_exit


class BootFailure(NamedTuple):
    error: str
    is_killed: bool = False
    """Whether the process may have been killed from outside, so that its code is not to blame."""

    @classmethod
    def of_exit(cls, who: str, code: int, crash_log: str) -> "BootFailure":
        if code == 1 and crash_log:  # The process itself has said why.
            return cls(crash_log)
        error = f"{who} {describe_exit(code)} while booting\n{crash_log}".strip()
        return cls(error, is_killed=code == -signal.SIGKILL)


class Launcher(Protocol):
    @property
    def keeps_code(self) -> bool:
        """Whether the next worker gets the code that the others have, whatever is on disk."""

    def prepare(self, on_ready: Callable[[], None], on_failure: Callable[[BootFailure], None]) -> None:
        """Call one of these back, now or later. `on_ready` may launch one worker."""

    def launch(self, args: WorkerArgs, mark: str, output: int) -> Launched:
        """Start a worker, or raise OSError.

        The worker leads a new session, carries the mark, inherits `args.descriptors`, and writes to `output`.
        """

    def on_exit(self, pid: int, callback: Callable[[int], object]) -> None:
        """Call back from the reactor with the worker's exit code, or its negated signal."""

    def close(self) -> None:
        """No launch will follow. The exits of the workers that are left must still be reported."""
