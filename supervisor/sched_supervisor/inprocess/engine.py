"""The engine with a pool of its own, on a clock that its owner moves."""

import os
import socket
import threading
import weakref
from collections.abc import Callable, Sequence
from math import inf, nextafter
from random import Random

from sched_protocol.pool.messages import Outcome, PoolEvent, Task
from sched_protocol.pool.session import PoolSession
from sched_supervisor.core.clock import Now
from sched_supervisor.core.core import Core, Settings
from sched_supervisor.engine import Engine, Identity, IncomingRequest, TurnInput, TurnResult
from sched_supervisor.store import Store, StoreError

from .pool import InProcessPool


class InProcessEngine:
    """Its methods may be called from any thread. Hold `lock` to make several calls as one."""

    def __init__(self, store: Store, settings: Settings, wall: float, random: Random) -> None:
        self.close = weakref.finalize(self, store.close)
        self.close.atexit = False  # a daemon thread may use it to the last
        self.lock = threading.RLock()
        self.now = Now(wall, wall)
        self.pool = InProcessPool(wall)
        self.observer: Callable[[TurnResult], None] | None = None
        self.firing = True
        """While it is False, slots that fall due are left until it is True again."""
        identity = Identity(os.getpid(), socket.gethostname(), self.pool.name)
        self._engine = Engine(store, settings._replace(batch_runs=1), identity, self.now, random)
        self._link = PoolSession(self.pool.name, self.pool.snapshot, self._engine.pools.incarnation)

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
            wall = self.now.wall
            wait = self._engine.wait(self.now)
            return max(wall + wait, nextafter(wall, inf)) if wait else wall

    def tell(self, *events: PoolEvent) -> None:
        with self.lock:
            self.pool.events += events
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

    def turn(self, asks: Sequence[IncomingRequest] = (), dispatch: bool = False) -> None:
        """Each reply goes to its asker, which is a function, in this turn or a later one."""
        with self.lock:
            self._turn(asks, dispatch)
            while self._link.has_news:  # a snapshot after a failure, or events too large for one report
                self._turn((), dispatch)

    def _turn(self, asks: Sequence[IncomingRequest], dispatch: bool) -> None:
        inputs: list[TurnInput] = [*asks]
        if self.pool.events or not self._link.settled or self._engine.store_error:
            events = self.pool.events
            self.pool.events = []
            inputs.append(self._link.report(events))
        self.core.schedule_runner.held = not self.firing
        result = self._engine.turn(inputs, self.now, dispatch)
        for _, commands in result.commands:
            for command in self._link.receive(commands):
                self.pool.apply(command)
        for reply_to, reply in result.replies:
            reply_to(reply)
        if self.observer:
            self.observer(result)
        if store_error := self._engine.store_error:
            cause = result.failure
            raise (
                cause if cause and not isinstance(cause, StoreError) else type(store_error)(*store_error.args)
            )
