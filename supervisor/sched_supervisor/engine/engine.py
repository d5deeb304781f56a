"""The life of a turn: take in the events, do what is due, commit, and only then let it take effect."""

from collections.abc import Iterator, Sequence
from math import inf
from random import Random
from typing import NamedTuple

from sched_protocol.errors import InDoubt, Refused, StoreFailed, TryAgain
from sched_protocol.pool.session import LEASE, Report
from sched_protocol.records import Problem, Status, to_datetime
from sched_protocol.schedules.zones import zone, zone_name
from sched_supervisor.core.clock import Clock, Now
from sched_supervisor.core.core import Core, Settings
from sched_supervisor.core.queries import health
from sched_supervisor.core.store import DiskFull, StoreError, StoreLost
from sched_supervisor.store import NotLeader, Store
from sched_supervisor.store.tables.keys import KeyTables

from .events import Subscriptions
from .handler import HandlerError, RequestHandler, deletes, refuse
from .inbox import take_inbox
from .metrics import Metrics
from .pool_sessions import PoolSessions
from .reads import ReadQueue
from .turn import InboxNotified, IncomingRequest, TurnInput, TurnResult, WorkersKilled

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
        self._store = store
        self._settings = settings
        self._identity = identity
        self._random = random
        self._clock = Clock(now)
        self._started_at = now.wall
        self._next_upkeep = self._next_retry = now.monotonic
        self._full_at = -inf
        self._stale = False
        self.stopping = False
        """Once set, no slot fires and no run starts, unless other pools are there to take them."""
        self.store_error: Refused | None = None
        """While the store cannot be written, the answer to those who would write."""
        self.is_full = False
        """Whether that trouble is a full disk, on which deletions are tried all the same."""
        self.core = Core(store, settings, self._clock, random)
        self.metrics = Metrics(self._clock)
        self._subscriptions = Subscriptions(self._clock)
        self.pools = PoolSessions(self.core, identity.pool, random, lease)
        self.keys = KeyTables(store.database)
        self.reads = ReadQueue()
        self._handler = RequestHandler(self, self._subscriptions, self._clock)

    def turn(self, inputs: Sequence[TurnInput], now: Now, dispatch: bool = True) -> TurnResult:
        """Raises NotLeader if another supervisor has taken the store over, StoreLost, and nothing else.

        Reports that come during a `store_error` are dropped: a pool should report again after it.
        """
        clock_step = self._clock.move_to(now)
        pending = [incoming for incoming in inputs if type(incoming) is IncomingRequest]
        result = TurnResult()
        if self.store_error:
            self._clock.put_off(clock_step)  # until a turn can store it
            clock_step = 0.0
            if now.monotonic < self._next_retry:
                return self._stand_in(pending, result)
        committing = False
        try:
            if self.store_error:
                self._recover()
            self._work(inputs, pending, clock_step, dispatch, result)
            committing = True
            self._store.commit()
        except (NotLeader, StoreLost):
            raise
        except Exception as error:  # a fault in one request must not stop the supervisor
            self._clock.put_off(clock_step)
            self.pools.set_back(-clock_step)
            return self._fail(error, pending, in_doubt=committing)
        self.pools.seal(result)
        self.metrics.count(result.changes, self.core.catalog.jobs)
        self._subscriptions.publish(result)
        self._handler.seal(result)
        return result

    def wait(self, now: Now) -> float:
        """Seconds until a turn is needed even if nothing happens."""
        waits = self._handler.deadline - self._clock.monotonic
        if self.store_error:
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
            started_at=to_datetime(self._started_at),
            ready=self.pools.booted_at is not None,
            stopping=self.stopping,
            paused=self.core.catalog.paused("", ""),
            jobs=sum(bool(job.code_ids) for job in self.core.catalog.jobs.values()),
            workers=sum(worker.is_serving for worker in self.core.workers.by_id.values()),
            runs=self.core.store.runs.counts.states(),
            zone=_local_zone_name(),
        )

    def problems(self) -> Iterator[Problem]:
        if self.store_error:
            yield Problem("store", "store", str(self.store_error))
            return  # until the pools report again, the rest would be guesswork
        if cause := self.core.space.shortage() or self._handler.refusals.cause:
            yield Problem("store", "store", cause)
        yield from self.pools.problems()
        yield from self.metrics.problems()
        if self.pools.booted_at is not None:
            yield from health.problems(self.core)

    @property
    def _winds_down(self) -> bool:
        return self.stopping and not self.pools.has_others

    @property
    def _awake_since(self) -> float | None:
        return None if self._winds_down else self.pools.booted_at

    def _work(
        self,
        inputs: Sequence[TurnInput],
        pending: list[IncomingRequest],
        clock_step: float,
        dispatch: bool,
        result: TurnResult,
    ) -> None:
        core = self.core
        if self._upkeep_is_due(inputs):
            self._next_upkeep = self._clock.monotonic + _UPKEEP_SECONDS
            self._store.keep_alive()
        self._store.tidy()
        if clock_step:
            self.pools.set_back(clock_step)
            core.set_back(clock_step)
        for incoming in inputs:
            if type(incoming) is Report:
                self.pools.receive(incoming, result)
            elif type(incoming) is InboxNotified:
                take_inbox(self._store, core, result)
            elif type(incoming) is WorkersKilled:
                self.pools.release_killed(incoming.endings)
        self.pools.expire(result)
        for incoming in pending:
            self._handler.serve(incoming, result)
        core.advance(self._awake_since)
        if dispatch and not self._winds_down:
            self.pools.send(core.dispatcher.dispatch())
        if core.changes.commands:
            self.pools.send(core.changes.commands)
            core.changes.commands = []
        result.changes = core.runs.changes
        core.runs.changes = []
        self._handler.revisit(result)

    def _upkeep_is_due(self, inputs: Sequence[TurnInput]) -> bool:
        """An idle turn does it early, which spares a turn that somebody waits for."""
        left = self._next_upkeep - self._clock.monotonic
        return left <= 0 or (left <= _UPKEEP_SECONDS / 2 and not inputs and self.core.wait(True) > 0)

    def _fail(self, error: Exception, pending: list[IncomingRequest], in_doubt: bool) -> TurnResult:
        result = TurnResult(failure=error)
        pending = self._suspend(error, pending)
        if isinstance(error, HandlerError):
            pending.remove(error.incoming)
            refuse([error.incoming], Refused(f"internal error {error}: {error.__cause__!r}"), result)
        return self._stand_in(pending, result, in_doubt)

    def _suspend(self, error: Exception, pending: list[IncomingRequest]) -> list[IncomingRequest]:
        """The core is ahead of the store now, and must be built again. Returns all who lack an answer."""
        transient = error.transient if isinstance(error, StoreError) else isinstance(error, HandlerError)
        if isinstance(error, DiskFull):  # Recovery makes room, so it is too soon to refuse at the first sign.
            transient = self._clock.monotonic > self._full_at + _MENDED_SECONDS
            self._full_at = self._clock.monotonic
        cause = str(error) if isinstance(error, StoreError) else f"internal error: {error!r}"
        self.store_error = (TryAgain if transient else StoreFailed)(cause)
        self._stale = True
        self.is_full = isinstance(error, DiskFull)
        self._next_retry = self._clock.monotonic + (0 if isinstance(error, HandlerError) else _RETRY_SECONDS)
        return list(dict.fromkeys(pending + self._handler.recall()))

    def _stand_in(
        self, pending: list[IncomingRequest], result: TurnResult, in_doubt: bool = False
    ) -> TurnResult:
        """Answer what can be answered without writing, or by making room. Pools will repeat themselves.

        If the requests are `in_doubt`, their commit may have landed, as only a resend can show.
        """
        answers = TurnResult()
        try:
            if pending and self._stale:
                self._rebuild()
            for incoming in pending:
                self._handler.serve(incoming, answers)
            self._handler.revisit(answers)
            if not self._stale:
                in_doubt |= self.is_full and any(map(deletes, pending))
                self._store.commit()
            result.replies += answers.replies
        except (NotLeader, StoreLost):
            raise
        except Exception as error:
            pending = self._suspend(error, pending)
            assert self.store_error
            refuse(pending, InDoubt(*self.store_error.args) if in_doubt else self.store_error, result)
        self._handler.seal(result)
        return result

    def _recover(self) -> None:
        self._rebuild()
        if self.is_full:
            self.core.space.give_way()
        trial = bytes(8) + self._random.randbytes(8)  # a request id from before all others
        self._store.idempotency.add(trial, b"")
        self._store.commit()
        self.store_error = None
        self.is_full = False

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
