"""Holds the store and runs the engine: feeds it what has come in, and delivers what it says."""

import os
from collections.abc import Callable
from random import Random
from time import monotonic, time

from sched_protocol.pool.session import Orders
from sched_supervisor.core.clock import Now
from sched_supervisor.core.core import Settings
from sched_supervisor.engine import Ask, Engine, Event, Evicted, Identity, InboxRang, Outbox
from sched_supervisor.server.blocking import BlockingCalls
from sched_supervisor.server.config import Config
from sched_supervisor.server.listeners.context import Reception
from sched_supervisor.store import Store
from sched_worker.pool.pool import Pool

from .batching import Pace
from .commands import OrderRouter
from .fencing import succeed
from .outage import Outage
from .request_queue import TURN_REQUESTS, RequestQueue
from .run_log import Narrator

_CLOCK_CHECK_SECONDS = 1.0
"""A wait knows nothing of a suspend or a step of the clock, so none lasts longer than this."""
_STATUS_SECONDS = 1.0


class Leader:
    def __init__(
        self,
        store: Store,
        config: Config,
        reception: Reception,
        blocking: BlockingCalls,
        pool: Pool,
        send: Callable[[str, Orders], None],
        stop: Callable[[], None],
    ) -> None:
        """`send` delivers orders to other pools, and `stop` stops the supervisor."""
        self._store, self._loop, self._blocking = store, reception.loop, blocking
        self._buffers, self._pool, self._router = reception.buffers, pool, OrderRouter(pool, send)
        identity = Identity(os.getpid(), os.uname().nodename, pool.name)
        settings = Settings(config.keep_runs, config.keep_for, config.keep_bytes)
        with blocking:
            self.engine = Engine(store, settings, identity, Now(time(), monotonic()), Random(), config.lease)
            evicted = Evicted(succeed(store, pool.folder, self.engine.core.roster.workers))
        self._pace, self._narrator = Pace(), Narrator(self._loop, blocking)
        self._outage = Outage(self.engine, blocking, self._router, stop)
        self._due_at = self._check_at = self._status_at = 0.0
        self._is_behind = self._is_in_outage = False
        self._events: list[Event] = [evicted, pool.report()]
        self._requests = RequestQueue()
        self._in_turn: list[Ask] = []
        self._answered: set[tuple[object, bytes]] = set()
        """The askers and tokens of those in the turn that could not wait for its end."""
        self._inbox, self._watches_inbox = store.inbox_fd, False
        self._watch_inbox()

    def wait(self) -> None:
        """Turn the loop until there may be something to do."""
        left = 0.0 if self._has_news() else min(self._due_at, self._pace.ends_at) - monotonic()
        self._loop.wait(min(left, _CLOCK_CHECK_SECONDS), imminent=self._pace.is_streaming)

    def submit(self, event: Event) -> None:
        if type(event) is not Ask:
            self._events.append(event)
        elif not self._outage.serve(event):
            self._requests.add(event)
        self._pace.note(event)

    def withdraw(self, ask: Ask) -> None:
        self._requests.discard(ask)

    def step(self) -> None:
        """Take a turn, if there is a reason to. Raises NotLeader."""
        engine, pool, pace, now = self.engine, self._pool, self._pace, monotonic()
        if not (pace.end_if_over(now) or self._has_news() or now >= min(self._due_at, self._check_at)):
            return
        self._in_turn = self._requests.take()
        events, self._events = [*self._events, *self._in_turn], []
        # Workers that are behind must not idle while a stream's runs gather.
        dispatch = pace.dispatches(now, urgent=now >= self._due_at or (self._is_behind and pool.has_news))
        if pool.has_news or engine.trouble:
            events.append(pool.report())
        moment = Now(time(), now)
        engine.reads.is_paused = self._buffers.has_too_much_unsent
        with self._blocking:
            outbox = engine.turn(events, moment, dispatch)
        self._deliver(outbox, now)
        pace.turned(outbox.replies, now, monotonic())
        if dispatch:
            self._is_behind = engine.core.dispatcher.has_backlog
        self._narrator.tell(outbox, engine)
        self._watch_inbox()
        self._due_at = now + engine.wait(moment)
        self._check_at = now + _CLOCK_CHECK_SECONDS / 2  # sooner, as a long wait ends a little early

    def notice_outage(self) -> None:
        """When one begins, do what can be done for the requests that came before it."""
        was_in_outage, self._is_in_outage = self._is_in_outage, self._outage.cause is not None
        if was_in_outage or not self._is_in_outage:
            return
        for ask in self._in_turn:
            if (ask.asker, ask.token) not in self._answered and self._outage.serve(ask):
                self._answered.add((ask.asker, ask.token))
        for ask in [*self._requests]:
            if self._outage.serve(ask):
                self._requests.discard(ask)

    def close(self) -> None:
        self._narrator.flush()
        self._unwatch_inbox()
        with self._blocking:
            self._store.close()

    def _deliver(self, outbox: Outbox, now: float) -> None:
        engine, replies = self.engine, outbox.replies
        for pool, orders in outbox.orders:
            self._router.deliver(pool, orders)
        if engine.trouble or now >= self._status_at:
            self._outage.note_status()
            self._status_at = now if engine.pools.booted_at is None else now + _STATUS_SECONDS
            if not engine.trouble:
                self._router.keep_only(engine.pools)
        if engine.trouble or self._is_in_outage:
            self.notice_outage()
        if self._is_in_outage or self._answered:
            owed = [(asker, reply) for asker, reply in replies if (asker, reply.token) not in self._answered]
            replies = [(asker, self._outage.amend(reply)) for asker, reply in owed]
            self._answered.clear()
        self._in_turn = []
        for asker, reply in replies:
            if asker:
                asker.reply(reply)

    def _has_news(self) -> bool:
        if self.engine.reads.is_paused and not self._buffers.has_too_much_unsent:
            return True
        waiting = len(self._events) + len(self._requests)
        return bool(waiting or self._pool.has_news) and (
            waiting >= TURN_REQUESTS or not self._pace.holds(waiting)
        )

    def _watch_inbox(self) -> None:
        """Not from its ring until the turn that empties it, as it stays readable all that time."""
        if self._inbox is None or self._watches_inbox:
            return
        if not any(type(event) is InboxRang for event in self._events):
            self._watches_inbox = True
            self._loop.watch(self._inbox, self._hear_inbox)

    def _unwatch_inbox(self) -> None:
        if self._inbox is not None and self._watches_inbox:
            self._loop.unwatch(self._inbox)
            self._watches_inbox = False

    def _hear_inbox(self) -> None:
        self._unwatch_inbox()
        self.submit(InboxRang())
