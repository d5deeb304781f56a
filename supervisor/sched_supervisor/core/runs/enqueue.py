"""Admits enqueued runs."""

from sched_protocol.errors import InvalidRequest
from sched_protocol.limits import PARENT_RUNS
from sched_protocol.requests import Enqueue
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.counts import ROW_BYTES
from sched_supervisor.core.model import UNSTORED, ParentStatus, RunRecord
from sched_supervisor.core.retention.space import DiskSpace
from sched_supervisor.core.stages import QUEUED, Stage
from sched_supervisor.core.state.catalog import Catalog
from sched_supervisor.core.state.transitions import Transitions
from sched_supervisor.core.store import StoreProtocol

from .followers import Followers

_MOST_DEPENDENCIES = 10 * PARENT_RUNS
"""Of one enqueue: each of its runs has one on each parent."""


class Admission:
    def __init__(
        self,
        store: StoreProtocol,
        catalog: Catalog,
        runs: Transitions,
        followers: Followers,
        space: DiskSpace,
        clock: Clock,
    ) -> None:
        self._store = store
        self._catalog = catalog
        self._runs = runs
        self._clock = clock
        self._followers = followers
        self._space = space

    def enqueue(self, request: Enqueue) -> int:
        options = request.options
        now = self._clock.wall
        self._space.require(sum(map(len, request.calls)) + len(request.calls) * ROW_BYTES)
        if options.unique and len(request.calls) > 1:
            raise InvalidRequest("a unique key names one run, so it cannot be used to enqueue many")
        if len(options.after) * len(request.calls) > _MOST_DEPENDENCIES:
            raise InvalidRequest(
                f"runs times after= is over {_MOST_DEPENDENCIES:,}: put one run between the two groups"
            )
        parents = self._followers.statuses(options.after) if options.after else {}
        spec = self._catalog.accept(request.job, request.origin).spec
        if options.unique and (holder := self._key_holder(spec.name, options.unique)):
            return holder

        due_at = now + (options.delay or 0) if options.at is None else options.at
        worst = max(parents.values()) if parents else ParentStatus.SUCCEEDED
        stage: Stage = "waiting" if worst > ParentStatus.SUCCEEDED else "delayed" if due_at > now else "ready"
        queue = options.queue or spec.queue
        key = options.limit_key or ""
        priority = spec.priority if options.priority is None else options.priority
        slot = options.at if options.slot is None else options.slot
        job = spec.name
        timeout = options.timeout
        runs = [
            RunRecord(
                UNSTORED, job, queue, priority, stage, due_at, call, key, timeout=timeout, scheduled_for=slot
            )
            for call in request.calls
        ]
        self._runs.add(runs, alike=True)
        if options.unique:
            self._store.unique_keys.hold(
                spec.name, options.unique, runs[0].id, now + (options.unique_for or 0)
            )
        if parents:
            self._store.dependencies.add([run.id for run in runs], parents)
            if worst > ParentStatus.UNFINISHED:
                self._followers.review(runs)
        return runs[0].id

    def _key_holder(self, job: str, key: str) -> int | None:
        if (held := self._store.unique_keys.holder(job, key)) is None:
            return None
        run_id, until = held
        if until > self._clock.wall or any(run.stage in QUEUED for run in self._store.runs.get([run_id])):
            return run_id
        return None
