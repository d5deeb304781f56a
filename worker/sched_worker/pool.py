"""Reports what a crew of workers does to the engine, and has it carry out the engine's orders."""

import logging
import os
from collections.abc import Callable

from sched_protocol import pools
from sched_protocol.limits import MIB
from sched_protocol.link import HEARTBEAT, Orders, PoolLink, Report
from sched_protocol.pools import Fact

from .config import PoolConfig
from .crew import Crew
from .lease import Lease
from .leftovers import clear_away
from .loop import Loop
from .process import remove

_UNSENT_NOTE_BYTES = 16 * MIB
"""Past this, progress and events are shed. Only they pile up without end while nothing is acknowledged."""
_NOTE_OVERHEAD = 1024

log = logging.getLogger("sched")


class Pool:
    def __init__(
        self, config: PoolConfig, loop: Loop, folder: str, home: str, source: str, lease: float | None = None
    ) -> None:
        """`folder` must be this pool's alone. `source` names its code among that of other pools.

        It needs a `lease` if its runs could be given to others while it lives.
        """
        self._loop, self.folder = loop, folder
        self.name = f"{home}.{os.urandom(4).hex()}"
        self.witness: Callable[[Fact], None] | None = None
        """Hears of each fact as it happens."""
        self.beat_is_due = False
        os.makedirs(folder, 0o700, exist_ok=True)
        leftovers = clear_away(folder)
        self._facts: list[Fact] = [*leftovers.endings]
        self._note_bytes = 0
        self.lease = Lease(loop, lease, self._lapse) if lease else None
        self.crew = Crew(config, loop, folder, self.name, source, self._tell, self.lease)
        self.crew.spent_files += leftovers.files
        self._link = PoolLink(self.name, self.crew.roll_call)
        if self.lease:
            self._beat()

    @property
    def has_news(self) -> bool:
        return bool(self._facts) or self._link.opening or self.beat_is_due

    @property
    def awaits_answer(self) -> bool:
        return not (self._link.settled or self._link.opening)

    @property
    def is_settled(self) -> bool:
        """Whether the engine has committed all that has happened here."""
        return self._link.settled and not self._facts

    def report(self) -> Report:
        facts, self._facts, self.beat_is_due = self._facts, [], False
        report = self._link.report(facts)
        if self.lease:
            self.lease.note_sent(report)
        return report

    def receive(self, orders: Orders) -> None:
        may_start = self.lease is None or self.lease.renew(orders)
        if orders.committed:
            self._note_bytes = 0
        wakes_a_worker = bool(orders.orders) and not self.crew.is_busy
        for order in self._link.receive(orders):
            if isinstance(order, pools.ReloadWorkers):
                self.crew.reload()
            elif may_start or isinstance(order, pools.Cancel):
                self.crew.carry_out(order)
            else:
                self._tell(pools.Returned(order.worker, [(task.run, task.attempt) for task in order.tasks]))
        if wakes_a_worker:
            # The worker, or ZeroMQ's thread on the way to it, is often woken on this core. Beside busy
            # workers, giving way could cost a whole time slice.
            os.sched_yield()
        if self.crew.spent_files and self.is_settled:
            remove(self.crew.spent_files)
            self.crew.spent_files = ()

    def close(self) -> None:
        self.crew.close()
        if self.lease:
            self.lease.warden.close()

    def _tell(self, fact: Fact) -> None:
        if self.lease and isinstance(fact, pools.Reached | pools.Announced):
            self._note_bytes += _NOTE_OVERHEAD + (len(fact.data) if isinstance(fact, pools.Announced) else 0)
            if self._note_bytes > _UNSENT_NOTE_BYTES:
                return
        if not (type(fact) is pools.Ended and self._join_last_endings(fact)):
            self._facts.append(fact)
        if self.witness:
            self.witness(fact)

    def _join_last_endings(self, ended: pools.Ended) -> bool:
        """Runs that execute side by side end one by one, and the engine stores a list far more cheaply."""
        for fact in reversed(self._facts):
            if type(fact) is not pools.Ended:
                break
            if fact.worker == ended.worker:
                fact.outcomes += ended.outcomes
                return True
        return False

    def _beat(self) -> None:
        self.beat_is_due = True
        self._loop.after(HEARTBEAT, self._beat)

    def _lapse(self) -> None:
        if self.crew.is_busy:
            log.warning("The lease has run out. Ending the running jobs, which will run again.")
        self.crew.interrupt("its pool was out of reach until its lease ran out")
