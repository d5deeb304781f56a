"""The engine with a pool of its own, on a clock that its owner moves."""

import os
import socket
import threading
import weakref
from collections.abc import Callable, Sequence
from math import inf, nextafter
from random import Random

from sched_protocol.pool.messages import Fact, Outcome, Task
from sched_protocol.pool.session import PoolLink
from sched_supervisor.core.clock import Now
from sched_supervisor.core.core import Core, Settings
from sched_supervisor.engine import Ask, Engine, Event, Identity, Outbox
from sched_supervisor.store import Store, StoreError

from .pool import LocalPool


class LocalEngine:
    """Its methods may be called from any thread. Hold `lock` to make several calls as one."""

    def __init__(self, store: Store, settings: Settings, wall: float, random: Random) -> None:
        self.close = weakref.finalize(self, store.close)
        self.close.atexit = False  # a daemon thread may use it to the last
        self.lock = threading.RLock()
        self.now = Now(wall, wall)
        self.pool = LocalPool(wall)
        self.observer: Callable[[Outbox], None] | None = None
        self.firing = True
        """While it is False, slots that fall due are left until it is True again."""
        identity = Identity(os.getpid(), socket.gethostname(), self.pool.name)
        self._engine = Engine(store, settings._replace(batch_runs=1), identity, self.now, random)
        self._link = PoolLink(self.pool.name, self.pool.roll_call, self._engine.pools.life)

    @property
    def core(self) -> Core:
        return self._engine.core

    @property
    def stopping(self) -> bool:
        """Whether a client has told it to stop, after which nothing fires or starts."""
        return self._engine.stopping

    def move_to(self, wall: float) -> None:
        """Going forward is time that passes. Going back is a clock that is set back."""
        with self.lock:
            self.now = Now(wall, self.now.monotonic + max(wall - self.now.wall, 0.0))

    def next_event(self) -> float:
        """When the engine next has something to do, on the wall clock."""
        with self.lock:
            wall, wait = self.now.wall, self._engine.wait(self.now)
            return max(wall + wait, nextafter(wall, inf)) if wait else wall

    def tell(self, *facts: Fact) -> None:
        with self.lock:
            self.pool.facts += facts
            self.turn()

    def end(self, outcome: Outcome) -> None:
        with self.lock:
            self.pool.end(outcome)
            self.turn()

    def take(self) -> list[Task]:
        """Tasks for the workers that have room."""
        with self.lock:
            self.turn(dispatch=True)
            while self.core.dispatcher.has_more and not self.stopping:
                self.turn(dispatch=True)
            return self.pool.take()

    def turn(self, asks: Sequence[Ask] = (), dispatch: bool = False) -> None:
        """Each reply goes to its asker, which is a function, in this turn or a later one."""
        with self.lock:
            self._turn(asks, dispatch)
            while self._link.has_news:  # a roll call after a failure, or facts too large for one report
                self._turn((), dispatch)

    def _turn(self, asks: Sequence[Ask], dispatch: bool) -> None:
        events: list[Event] = [*asks]
        if self.pool.facts or not self._link.settled or self._engine.trouble:
            facts, self.pool.facts = self.pool.facts, []
            events.append(self._link.report(facts))
        self.core.timetable.held = not self.firing
        outbox = self._engine.turn(events, self.now, dispatch)
        for _, orders in outbox.orders:
            for order in self._link.receive(orders):
                self.pool.obey(order)
        for asker, reply in outbox.replies:
            asker(reply)
        if self.observer:
            self.observer(outbox)
        if trouble := self._engine.trouble:
            cause = outbox.failure
            raise cause if cause and not isinstance(cause, StoreError) else type(trouble)(*trouble.args)
