"""The pickup watch notices a worker that does not begin its runs, as when its event loop is blocked.

Those runs go back to the queue, and the worker gets no more until it has answered a probe. That answer also
proves that it has tried their tickets, so it cannot take a later run's ticket for one of them.
"""

from collections.abc import Callable
from functools import partial

from sched_protocol.pool.messages import WorkerBlocked
from sched_worker.messages import Probe

from .ports import Emit, PoolClock, Timer, WorkerPort

PICKUP_SECONDS = 0.1
"""It doubles while a worker begins nothing between two probes, or a slower one would never get a run."""
_LONGEST_PICKUP = 10.0


class PickupWatch:
    def __init__(
        self, port: WorkerPort, clock: PoolClock, emit: Emit, return_unstarted: Callable[[], bool]
    ) -> None:
        self._port = port
        self._clock = clock
        self._emit = emit
        self._return_unstarted = return_unstarted
        self.sent = 0
        self.blocked_since: float | None = None
        self._patience = PICKUP_SECONDS
        self._taken_at_probe = 0
        self._timer: Timer | None = None

    @property
    def untaken(self) -> int:
        """How many of the runs that it was sent the worker has yet to come to."""
        return self.sent - self._port.journal.taken

    def note_sent(self, count: int) -> None:
        self.sent += count
        if self._timer is None:  # One timer serves many runs, as they may come by the thousand.
            self._arm()

    def withdraw(self) -> bool:
        """Take back what the worker has not begun. Returns whether there was any."""
        if self.blocked_since is not None or not self._return_unstarted():
            return False
        self.blocked_since = self._clock.monotonic()
        self._emit(WorkerBlocked(self._port.id, True))
        self._port.send(Probe())
        return True

    def unblock(self) -> None:
        self.close()
        self.sent = self._taken_at_probe = self._port.journal.taken
        self.blocked_since = None
        self._emit(WorkerBlocked(self._port.id, False))

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _arm(self) -> None:
        self._timer = self._clock.after(self._patience, partial(self._check, self.sent))

    def _check(self, sent: int) -> None:
        self._timer = None
        taken = self._port.journal.taken
        if taken > self._taken_at_probe:
            self._patience = PICKUP_SECONDS
        if taken >= sent:
            if self.untaken:
                self._arm()
        elif self.withdraw() and taken == self._taken_at_probe:
            self._patience = min(2 * self._patience, _LONGEST_PICKUP)
