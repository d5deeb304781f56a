"""How much may be sent to a worker that executes runs side by side, before it has taken up what it has."""

from dataclasses import dataclass

from sched_protocol.limits import MIB

WINDOW_RUNS = 1024
WINDOW_BYTES = 4 * MIB


@dataclass(slots=True)
class Window:
    """The order that uses it up asks the pool to confirm, and the confirmation brings a new one."""

    runs: int = WINDOW_RUNS
    size: int = WINDOW_BYTES
    """Of arguments. The last run may pass it."""

    @property
    def is_open(self) -> bool:
        return self.runs > 0 and self.size > 0

    def use(self, runs: int, size: int) -> None:
        self.runs -= runs
        self.size -= size

    @classmethod
    def after_roll_call(cls, unconfirmed: bool) -> "Window":
        """How much the worker has yet to take up is unknown, so the very next run asks."""
        return cls(runs=0 if unconfirmed else 1)
