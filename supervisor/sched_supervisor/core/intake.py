"""Enqueued runs: their admission, and the dependencies among them."""

from collections.abc import Collection, Sequence

from sched_protocol.errors import InvalidRequest, StoreFailed, UnknownRun
from sched_protocol.limits import PARENT_RUNS
from sched_protocol.requests import Enqueue

from .catalog import Catalog
from .clock import Clock
from .ledger import Ledger
from .model import UNSTORED, Run
from .runs import Runs
from .stages import QUEUED, STATE_OF, UNFINISHED, Stage

_MOST_DEPENDENCIES = 10 * PARENT_RUNS
"""Of one enqueue: each of its runs has one on each parent."""


class Intake:
    def __init__(self, ledger: Ledger, catalog: Catalog, runs: Runs, clock: Clock) -> None:
        self._ledger, self._catalog, self._runs, self._clock = ledger, catalog, runs, clock

    def enqueue(self, request: Enqueue) -> int:
        options, now = request.options, self._clock.wall
        if shortage := self._ledger.shortage(sum(map(len, request.calls))):
            raise StoreFailed(shortage)
        if options.unique and len(request.calls) > 1:
            raise InvalidRequest("a unique key names one run, so it cannot be used to enqueue many")
        parents = self._unmet(options.after, len(request.calls)) if options.after else []
        spec = self._catalog.accept(request.job, request.origin).spec
        if options.unique and (holder := self._key_holder(spec.name, options.unique)):
            return holder

        due_at = now + (options.delay or 0) if options.at is None else options.at
        stage: Stage = "waiting" if parents else "delayed" if due_at > now else "ready"
        queue, key = options.queue or spec.queue, options.limit_key or ""
        priority = spec.priority if options.priority is None else options.priority
        slot = options.at if options.slot is None else options.slot
        job, timeout = spec.name, options.timeout
        runs = [
            Run(UNSTORED, job, queue, priority, stage, due_at, call, key, timeout=timeout, scheduled_for=slot)
            for call in request.calls
        ]
        self._runs.add(runs, alike=True)
        if options.unique:
            self._ledger.ties.hold_key(spec.name, options.unique, runs[0].id, now + (options.unique_for or 0))
        if parents:
            self._ledger.ties.need([run.id for run in runs], [parent.id for parent in parents])
            self.resolve(parents)
        return runs[0].id

    def resolve(self, finished: Sequence[Run]) -> None:
        """Release or cancel the runs that wait for these."""
        self.abandon({run.id: _fate(run) for run in finished if run.stage not in (*UNFINISHED, "succeeded")})
        self._satisfy([run.id for run in finished if run.stage == "succeeded"])

    def review(self, ids: Collection[int]) -> None:
        """These runs wait again, and what they follow may have ended since they last did."""
        if ids:
            self.resolve(self._ledger.runs.get(self._ledger.ties.parents(ids)))

    def abandon(self, fates: dict[int, str]) -> None:
        """Cancel the runs that wait for these, which will not succeed."""
        if fates:
            parent_of = self._ledger.ties.dependents(fates)
            for run in self._waiting(parent_of):
                parent = parent_of[run.id]
                reason = f"it was to follow run {parent}, which {fates[parent]}"
                self._runs.move([run], "cancelled", error=reason)

    def _satisfy(self, parents: Collection[int]) -> None:
        if parents and (dependents := self._ledger.ties.dependents(parents)):
            self._ledger.ties.satisfy(parents)
            self._runs.release(self._waiting(dependents.keys() - self._ledger.ties.blocked(dependents)))

    def _waiting(self, ids: Collection[int]) -> list[Run]:
        return [run for run in self._ledger.runs.get(ids) if run.stage == "waiting"]

    def _unmet(self, ids: Collection[int], followers: int) -> list[Run]:
        if len(ids) * followers > _MOST_DEPENDENCIES:
            raise InvalidRequest(
                f"runs times after= is over {_MOST_DEPENDENCIES:,}: put one run between the two groups"
            )
        parents = self._ledger.runs.get(ids)
        if missing := set(ids) - {parent.id for parent in parents}:
            raise UnknownRun(f"after= names run {min(missing)}, which is not in the history")
        return [parent for parent in parents if parent.stage != "succeeded"]

    def _key_holder(self, job: str, key: str) -> int | None:
        if (held := self._ledger.ties.key_holder(job, key)) is None:
            return None
        run_id, until = held
        if until > self._clock.wall or any(run.stage in QUEUED for run in self._ledger.runs.get([run_id])):
            return run_id
        return None


def _fate(run: Run) -> str:
    state = STATE_OF[run.stage]
    return state if state == "failed" else f"was {state}"
