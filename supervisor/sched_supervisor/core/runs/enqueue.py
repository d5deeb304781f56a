"""Admission checks each enqueue, and stores its runs."""

from msgspec.structs import replace

from sched_protocol.requests import Enqueue, check_enqueue
from sched_protocol.values import pack_meta
from sched_supervisor.core.counts import ROW_BYTES
from sched_supervisor.core.model import UNSTORED, ParentStatus, RunRecord, UniqueKey
from sched_supervisor.core.retention.space import DiskSpace
from sched_supervisor.core.stages import QUEUED, Stage
from sched_supervisor.core.state import State

from .debounce import Debouncer
from .followers import Followers


class Admission:
    def __init__(self, state: State, followers: Followers, space: DiskSpace, debouncer: Debouncer) -> None:
        self._store = state.store
        self._catalog = state.catalog
        self._transitions = state.transitions
        self._clock = state.clock
        self._followers = followers
        self._space = space
        self._debouncer = debouncer

    def enqueue(self, request: Enqueue, age: float = 0.0) -> int:
        """Returns the id of the first run. Durations count from the call, which was `age` seconds ago."""
        options = request.options
        meta = pack_meta(options.meta)
        size = check_enqueue(request.calls, len(options.after), options.unique, meta)
        self._space.require(size + len(request.calls) * ROW_BYTES)
        parents = self._followers.statuses(options.after) if options.after else {}
        spec = self._catalog.accept(request.job, request.origin).spec
        now = self._clock.wall
        called_at = now - age
        key = options.unique
        if key and not options.debounce and (holder := self._key_holder(spec.name, key, request, called_at)):
            return holder

        due_at = now + max((options.delay or 0) - age, 0) if options.at is None else options.at
        worst = max(parents.values()) if parents else ParentStatus.SUCCEEDED
        stage: Stage = "delayed" if due_at > now else "ready"
        template = RunRecord(
            id=UNSTORED,
            job=spec.name,
            queue=options.queue or spec.queue,
            priority=spec.priority if options.priority is None else options.priority,
            stage=stage if worst is ParentStatus.SUCCEEDED else "waiting",
            due_at=due_at,
            call=None,
            limit_key=options.limit_key or "",
            timeout=options.timeout,
            scheduled_for=options.at if options.slot is None else options.slot,
            meta=meta,
            expires_at=options.expires_at if options.expires_in is None else called_at + options.expires_in,
            expires_in=options.expires_in,
        )
        runs = [replace(template, call=call) for call in request.calls]
        if key and options.debounce:
            if not self._debouncer.admit(runs[0], key, options.debounce, parents, age):
                return runs[0].id
        else:
            self._transitions.add(runs, alike=True)
            if key:
                until = called_at + (options.unique_for or 0)
                self._store.unique_keys.hold(spec.name, UniqueKey(runs[0].id, until, key))
        if parents:
            self._store.dependencies.add([run.id for run in runs], parents)
            if worst > ParentStatus.UNFINISHED:
                self._followers.review(runs)
        return runs[0].id

    def _key_holder(self, job: str, key: str, request: Enqueue, called_at: float) -> int | None:
        if (held := self._store.unique_keys.holder(job, key)) is None:
            return None
        run_id, until = held.run, held.until
        window = request.options.unique_for or 0
        # A request that has waited in an inbox counts as a repeat if the two calls were within one window.
        if until > self._clock.wall or abs(until - window - called_at) < window:
            return run_id
        [run] = self._store.runs.get([run_id])
        if run.is_expired(self._clock.wall):  # It has yet to be cancelled.
            return None
        if run.stage == "held":  # It may never run, so it cannot stand in for a call that may fit.
            return run_id if self._store.runs.call_of(run_id) == request.calls[0] else None
        return run_id if run.stage in QUEUED else None
