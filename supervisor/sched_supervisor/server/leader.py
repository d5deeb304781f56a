"""Holds the store and runs the engine: feeds it what has come in, and delivers what it says."""

import os
from collections.abc import Callable
from random import Random
from time import monotonic, time

from sched_protocol.link import Orders
from sched_worker.loop import Loop
from sched_worker.pool import Pool

from ..core.clock import Now
from ..core.core import Settings
from ..engine import Engine, Event, Evicted, Identity, InboxRang
from ..store import Store
from .config import Config
from .narrator import Narrator
from .pace import Pace
from .succession import succeed

_CLOCK_CHECK_SECONDS = 1.0
"""A wait knows nothing of a suspend or a step of the clock, so none lasts longer than this."""


class Leader:
    def __init__(
        self, store: Store, config: Config, loop: Loop, pool: Pool, send: Callable[[str, Orders], None]
    ) -> None:
        """`send` delivers orders to other pools."""
        self._store, self._loop, self._pool, self._send = store, loop, pool, send
        identity = Identity(os.getpid(), os.uname().nodename, pool.name)
        settings = Settings(config.keep_runs, config.keep_for, config.keep_bytes)
        self.engine = Engine(store, settings, identity, Now(time(), monotonic()), Random(), config.lease)
        self._pace, self._narrator = Pace(), Narrator(loop)
        self._due_at = self._check_at = 0.0
        self._is_behind = False
        evicted = Evicted(succeed(store, pool.folder, self.engine.core.roster.workers))
        self._events: list[Event] = [evicted, pool.report()]
        if store.inbox_fd is not None:
            loop.watch(store.inbox_fd, lambda: self.submit(InboxRang()))

    def wait(self) -> None:
        """Turn the loop until there may be something to do."""
        left = 0.0 if self._has_news() else min(self._due_at, self._pace.ends_at) - monotonic()
        self._loop.wait(min(left, _CLOCK_CHECK_SECONDS), imminent=self._pace.is_streaming)

    def submit(self, event: Event) -> None:
        self._events.append(event)
        self._pace.note(event)

    def step(self) -> None:
        """Take a turn, if there is a reason to. Raises NotLeader."""
        engine, pool, pace, now = self.engine, self._pool, self._pace, monotonic()
        if not (pace.end_if_over(now) or self._has_news() or now >= min(self._due_at, self._check_at)):
            return
        events, self._events = self._events, []
        # Workers that are behind must not idle while a stream's runs gather.
        dispatch = pace.dispatches(now, urgent=now >= self._due_at or (self._is_behind and pool.has_news))
        if pool.has_news or engine.trouble:
            events.append(pool.report())
        moment = Now(time(), now)
        outbox = engine.turn(events, moment, dispatch)
        self._deliver(outbox.orders)
        for asker, reply in outbox.replies:
            if asker:
                asker.reply(reply)
        pace.turned(outbox.replies, now, monotonic())
        if dispatch:
            self._is_behind = engine.core.dispatcher.has_backlog
        self._narrator.tell(outbox, engine)
        self._due_at = now + engine.wait(moment)
        self._check_at = now + _CLOCK_CHECK_SECONDS / 2  # sooner, as a long wait ends a little early

    def close(self) -> None:
        self._narrator.flush()
        if self._store.inbox_fd is not None:
            self._loop.unwatch(self._store.inbox_fd)
        self._store.close()

    def _deliver(self, mail: list[tuple[str, Orders]]) -> None:
        for name, orders in mail:
            if name == self._pool.name:
                self._pool.receive(orders)
            else:
                self._send(name, orders)

    def _has_news(self) -> bool:
        return bool(self._events or self._pool.has_news) and not self._pace.holds(len(self._events))
