"""The life of a turn: take in the events, do what is due, commit, and only then let it take effect."""

from collections.abc import Iterator, Sequence
from math import inf
from random import Random
from typing import NamedTuple

from sched_protocol.errors import InDoubt, Refused, StoreFailed, TryAgain
from sched_protocol.pool.session import LEASE, Report
from sched_protocol.records import Problem, Status, moment
from sched_protocol.schedules.zones import zone, zone_name
from sched_supervisor.core.clock import Clock, Now
from sched_supervisor.core.core import Core, Settings
from sched_supervisor.core.queries import health
from sched_supervisor.core.store import DiskFull, StoreError, StoreLost
from sched_supervisor.store import NotLeader, Store
from sched_supervisor.store.tables.keys import KeyTables

from .events import Feed
from .handler import Desk, Mishap, deletes, refuse
from .inbox import take_inbox
from .metrics import Meters
from .pool_sessions import Pools
from .reads import Reads
from .turn import Ask, Event, Evicted, InboxRang, Outbox

_RETRY_SECONDS = 0.25
_UPKEEP_SECONDS = 1.0
_MENDED_SECONDS = 5.0
"""A disk that is full again within this long was not mended."""


class Identity(NamedTuple):
    pid: int
    host: str
    pool: str
    """The pool that lives and dies with this engine. Slots fire once it has defined its jobs."""


class Engine:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        identity: Identity,
        now: Now,
        random: Random,
        lease: float = LEASE,
    ) -> None:
        self._store, self._settings, self._identity, self._random = store, settings, identity, random
        self._clock, self._started_at = Clock(now), now.wall
        self._next_upkeep = self._next_retry = now.monotonic
        self._full_at = -inf
        self._stale = False
        self.stopping = False
        """Once set, no slot fires and no run starts, unless other pools are there to take them."""
        self.trouble: Refused | None = None
        """While the store cannot be written, the answer to those who would write."""
        self.is_full = False
        """Whether that trouble is a full disk, on which deletions are tried all the same."""
        self.core = Core(store, settings, self._clock, random)
        self.meters, self._feed = Meters(self._clock), Feed(self._clock)
        self.pools = Pools(self.core, identity.pool, random, lease)
        self.keys = KeyTables(store.database)
        self.reads = Reads()
        self._desk = Desk(self, self._feed, self._clock)

    def turn(self, events: Sequence[Event], now: Now, dispatch: bool = True) -> Outbox:
        """Raises NotLeader if another supervisor has taken the store over, StoreLost, and nothing else.

        Reports that come while the store is in `trouble` are dropped: a pool should report again after it.
        """
        setback = self._clock.move_to(now)
        asks = [event for event in events if type(event) is Ask]
        outbox = Outbox()
        if self.trouble:
            self._clock.put_off(setback)  # until a turn can store it
            setback = 0.0
            if now.monotonic < self._next_retry:
                return self._stand_in(asks, outbox)
        committing = False
        try:
            if self.trouble:
                self._recover()
            self._work(events, asks, setback, dispatch, outbox)
            committing = True
            self._store.commit()
        except (NotLeader, StoreLost):
            raise
        except Exception as error:  # a fault in one request must not stop the supervisor
            self._clock.put_off(setback)
            self.pools.set_back(-setback)
            return self._fail(error, asks, in_doubt=committing)
        self.pools.seal(outbox)
        self.meters.count(outbox.changes, self.core.catalog.jobs)
        self._feed.publish(outbox)
        self._desk.seal(outbox)
        return outbox

    def wait(self, now: Now) -> float:
        """Seconds until a turn is needed even if nothing happens."""
        waits = self._desk.deadline - self._clock.monotonic
        if self.trouble:
            waits = min(waits, self._next_retry - self._clock.monotonic)
        elif self._store.is_untidy:
            return 0.0
        else:
            waits = min(waits, self.pools.wait(), self.core.wait(self._awake_since is not None))
        return max(waits - (now.monotonic - self._clock.monotonic), 0.0)

    def status(self) -> Status:
        return Status(
            pid=self._identity.pid,
            host=self._identity.host,
            store=self._store.label,
            started_at=moment(self._started_at),
            ready=self.pools.booted_at is not None,
            stopping=self.stopping,
            paused=self.core.catalog.paused("", ""),
            jobs=sum(bool(job.sources) for job in self.core.catalog.jobs.values()),
            workers=sum(worker.on_duty for worker in self.core.roster.workers.values()),
            runs=self.core.ledger.runs.census.states(),
            zone=_local_zone_name(),
        )

    def problems(self) -> Iterator[Problem]:
        if self.trouble:
            yield Problem("store", "store", str(self.trouble))
            return  # until the pools report again, the rest would be guesswork
        if cause := self.core.space.shortage() or self._desk.refusals.cause:
            yield Problem("store", "store", cause)
        yield from self.pools.problems()
        yield from self.meters.problems()
        if self.pools.booted_at is not None:
            yield from health.problems(self.core)

    @property
    def _winds_down(self) -> bool:
        return self.stopping and not self.pools.has_others

    @property
    def _awake_since(self) -> float | None:
        return None if self._winds_down else self.pools.booted_at

    def _work(
        self, events: Sequence[Event], asks: list[Ask], setback: float, dispatch: bool, outbox: Outbox
    ) -> None:
        core = self.core
        if self._upkeep_is_due(events):
            self._next_upkeep = self._clock.monotonic + _UPKEEP_SECONDS
            self._store.keep_alive()
        self._store.tidy()
        if setback:
            self.pools.set_back(setback)
            core.set_back(setback)
        for event in events:
            if type(event) is Report:
                self.pools.receive(event, outbox)
            elif type(event) is InboxRang:
                take_inbox(self._store, core, outbox)
            elif type(event) is Evicted:
                self.pools.bury(event.endings)
        self.pools.expire(outbox)
        for ask in asks:
            self._desk.serve(ask, outbox)
        core.advance(self._awake_since)
        if dispatch and not self._winds_down:
            self.pools.send(core.dispatcher.dispatch())
        if core.changes.orders:
            self.pools.send(core.changes.orders)
            core.changes.orders = []
        outbox.changes, core.runs.changes = core.runs.changes, []
        self._desk.revisit(outbox)

    def _upkeep_is_due(self, events: Sequence[Event]) -> bool:
        """An idle turn does it early, which spares a turn that somebody waits for."""
        left = self._next_upkeep - self._clock.monotonic
        return left <= 0 or (left <= _UPKEEP_SECONDS / 2 and not events and self.core.wait(True) > 0)

    def _fail(self, error: Exception, asks: list[Ask], in_doubt: bool) -> Outbox:
        outbox = Outbox(failure=error)
        asks = self._suspend(error, asks)
        if isinstance(error, Mishap):
            asks.remove(error.ask)
            refuse([error.ask], Refused(f"internal error {error}: {error.__cause__!r}"), outbox)
        return self._stand_in(asks, outbox, in_doubt)

    def _suspend(self, error: Exception, asks: list[Ask]) -> list[Ask]:
        """The core is ahead of the store now, and must be built again. Returns all who lack an answer."""
        passing = error.passing if isinstance(error, StoreError) else isinstance(error, Mishap)
        if isinstance(error, DiskFull):  # Recovery makes room, so it is too soon to refuse at the first sign.
            passing = self._clock.monotonic > self._full_at + _MENDED_SECONDS
            self._full_at = self._clock.monotonic
        cause = str(error) if isinstance(error, StoreError) else f"internal error: {error!r}"
        self.trouble = (TryAgain if passing else StoreFailed)(cause)
        self._stale, self.is_full = True, isinstance(error, DiskFull)
        self._next_retry = self._clock.monotonic + (0 if isinstance(error, Mishap) else _RETRY_SECONDS)
        return list(dict.fromkeys(asks + self._desk.recall()))

    def _stand_in(self, asks: list[Ask], outbox: Outbox, in_doubt: bool = False) -> Outbox:
        """Answer what can be answered without writing, or by making room. Pools will repeat themselves.

        If the requests are `in_doubt`, their commit may have landed, which only their receipts can show.
        """
        answers = Outbox()
        try:
            if asks and self._stale:
                self._rebuild()
            for ask in asks:
                self._desk.serve(ask, answers)
            self._desk.revisit(answers)
            if not self._stale:
                in_doubt |= self.is_full and any(map(deletes, asks))
                self._store.commit()
            outbox.replies += answers.replies
        except (NotLeader, StoreLost):
            raise
        except Exception as error:
            asks = self._suspend(error, asks)
            assert self.trouble
            refuse(asks, InDoubt(*self.trouble.args) if in_doubt else self.trouble, outbox)
        self._desk.seal(outbox)
        return outbox

    def _recover(self) -> None:
        self._rebuild()
        if self.is_full:
            self.core.space.give_way()
        trial = bytes(8) + self._random.randbytes(8)  # a token from before all others
        self._store.receipts.add(trial, b"")
        self._store.commit()
        self.trouble, self.is_full = None, False

    def _rebuild(self) -> None:
        self._store.reload()
        self.core = Core(self._store, self._settings, self._clock, self._random)
        self.pools.restart(self.core)
        self._stale = False


def _local_zone_name() -> str | None:
    try:
        name = zone_name(zone(None))
    except ValueError:  # as when /etc/localtime is a copy of a zone's file
        return None
    return None if name == "localtime" else name  # which means another zone on another machine
