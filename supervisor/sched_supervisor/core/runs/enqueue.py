"""Admission checks each enqueue, and stores its runs."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from sched_protocol.requests import Enqueue, Options, check_enqueue
from sched_protocol.values import pack_meta
from sched_supervisor.core.counts import ROW_BYTES
from sched_supervisor.core.model import UNSTORED, ParentStatus, RunRecord, UniqueKey
from sched_supervisor.core.retention.space import DiskSpace
from sched_supervisor.core.stages import QUEUED, UNFINISHED
from sched_supervisor.core.state import State

from .debounce import Debouncer
from .followers import Followers

Holders = dict[tuple[str, str], tuple[UniqueKey, RunRecord] | None]
"""By job and unique key, it has the newest run with that key."""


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
        size = check_enqueue(request.calls, len(options.after), options.unique, pack_meta(options.meta))
        self._space.require(size + len(request.calls) * ROW_BYTES)
        parents = self._followers.statuses(options.after) if options.after else {}
        runs = self.make_runs(request, age)
        self.admit(runs, options, parents, age)
        return runs[0].id

    def make_runs(self, request: Enqueue, age: float = 0.0, workflow: int | None = None) -> list[RunRecord]:
        """They are not stored yet. Raises Refused if the job does not take them."""
        options = request.options
        spec = self._catalog.accept(request.job, request.origin).spec
        now = self._clock.wall
        due_at = now + max((options.delay or 0) - age, 0) if options.at is None else options.at
        template = RunRecord(
            id=UNSTORED,
            job=spec.name,
            queue=options.queue or spec.queue,
            priority=spec.priority if options.priority is None else options.priority,
            stage="delayed" if due_at > now else "ready",
            due_at=due_at,
            call=None,
            limit_key=options.limit_key or "",
            timeout=options.timeout,
            scheduled_for=options.at if options.slot is None else options.slot,
            meta=pack_meta(options.meta),
            expires_at=options.expires_at if options.expires_in is None else now - age + options.expires_in,
            expires_in=options.expires_in,
            workflow=workflow,
        )
        return [replace(template, call=call) for call in request.calls]

    def admit(
        self,
        runs: list[RunRecord],
        options: Options,
        parents: Mapping[int, ParentStatus],
        age: float = 0.0,
        holders: Holders | None = None,
    ) -> bool:
        """Store the runs of one request. Returns False if another stands in, whose id and stage it then gets.

        `holders` may have its key already, and is kept up to date.
        """
        first = runs[0]
        holders = {} if holders is None else holders
        key = options.unique
        called_at = self._clock.wall - age
        if key and not options.debounce:
            if (first.job, key) not in holders:
                holders |= self.find_holders([(first.job, key)])
            if (held := holders[first.job, key]) and self._stands_in(*held, first, options, called_at):
                first.id, first.stage = held[1].id, held[1].stage
                return False
        worst = max(parents.values()) if parents else ParentStatus.SUCCEEDED
        for run in () if worst is ParentStatus.SUCCEEDED else runs:
            run.stage = "waiting"
        if key and options.debounce:
            holders.pop((first.job, key), None)
            if not self._debouncer.admit(first, key, options.debounce, parents, age):
                return False
        else:
            self._transitions.add(runs, alike=True)
            if key:
                until = called_at + (options.unique_for or 0)
                self._store.unique_keys.hold(first.job, taken := UniqueKey(first.id, until, key))
                holders[first.job, key] = taken, first
        if parents:
            self._store.dependencies.add([run.id for run in runs], parents)
            if worst > ParentStatus.UNFINISHED:
                self._followers.review(runs)
        return True

    def find_holders(self, keys: Iterable[tuple[str, str]]) -> Holders:
        """It takes two reads for each job, however many keys there are."""
        holders: Holders = dict.fromkeys(keys)
        for job in {job for job, _ in holders}:
            held = self._store.unique_keys.holders(job, [key for other, key in holders if other == job])
            runs = {run.id: run for run in self._store.runs.get([each.run for each in held.values()])}
            holders |= {(job, key): (each, runs[each.run]) for key, each in held.items()}
        return holders

    def _stands_in(
        self, held: UniqueKey, run: RunRecord, new: RunRecord, options: Options, called_at: float
    ) -> bool:
        if run.id == new.workflow:  # A workflow hands its key on to its successor.
            return False
        window = options.unique_for or 0
        # A request that has waited in an inbox counts as a repeat if the two calls were within one window.
        if held.until > self._clock.wall or abs(held.until - window - called_at) < window:
            return True
        if run.is_expired(self._clock.wall):  # It has yet to be cancelled.
            return False
        if run.stage == "held":  # It may never run, so it cannot stand in for a call that may fit.
            return self._store.runs.call_of(run.id) == new.call
        return run.stage in (UNFINISHED if self._catalog.is_workflow(run) else QUEUED)
