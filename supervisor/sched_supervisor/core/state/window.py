"""How much may be sent to a worker that executes runs side by side, before it has taken up what it has."""

from dataclasses import dataclass
from math import inf

from sched_protocol.limits import MIB

WINDOW_RUNS = 1024
WINDOW_BYTES = 4 * MIB
CONFIRMATION_SECONDS = 0.5
"""A worker that has not confirmed by then is taken to be blocked."""


@dataclass(slots=True)
class Window:
    """The order that uses it up asks the pool to confirm, and the confirmation brings a new one."""

    runs: int = WINDOW_RUNS
    size: int = WINDOW_BYTES
    """Of arguments. The last run may pass it."""
    patience: float = CONFIRMATION_SECONDS
    expected_by: float = -inf
    """When the confirmation is overdue, on the monotonic clock."""

    @property
    def is_open(self) -> bool:
        return self.runs > 0 and self.size > 0

    def opens_soon(self, now: float) -> bool:
        return self.is_open or now < self.expected_by

    def use(self, runs: int, size: int, now: float) -> None:
        self.expected_by = now + self.patience
        self.runs -= runs
        self.size -= size

    @classmethod
    def after_roll_call(cls, unconfirmed: bool) -> "Window":
        """How much the worker has yet to take up is unknown, so the very next run asks."""
        return cls(runs=0 if unconfirmed else 1, patience=0.0)
