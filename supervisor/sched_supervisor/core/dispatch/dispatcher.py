"""The dispatcher decides which worker gets which ready runs."""

from collections.abc import Iterable, Sequence
from functools import partial

from sched_protocol.jobs import Sharing
from sched_protocol.limits import MIB
from sched_protocol.pool.messages import Execute, ReportLost, Task
from sched_protocol.values import NO_ARGUMENTS
from sched_supervisor.core.model import Endings, RunColumns, RunRecord, count_failures
from sched_supervisor.core.retention.space import DiskSpace
from sched_supervisor.core.state import State
from sched_supervisor.core.state.order import SHARINGS, Route
from sched_supervisor.core.state.workers import Window, WorkerRecord

from .details import add_details
from .durations import BATCH_SECONDS, Durations
from .lost_attempts import LostAttempts
from .ready_runs import Fetched, ReadyRuns

BATCH_RUNS = 256
BATCH_BYTES = MIB
_SHORT_DRAIN = 60.0
"""A worker is always given this long to finish a run, when another run needs it empty."""

_Given = dict[WorkerRecord, list[RunRecord]]


class Dispatcher:
    def __init__(self, state: State, space: DiskSpace, batch_runs: int) -> None:
        self._history = state.store.history
        self._catalog = state.catalog
        self._workers = state.workers
        self._lanes = state.lanes
        self._limits = state.limits
        self._transitions = state.transitions
        self._clock = state.clock
        self._batch_runs = batch_runs
        self.durations = Durations()
        self._new_round = partial(ReadyRuns, state, self.durations, space)
        self._add_details = partial(add_details, state)
        self.lost = LostAttempts(state)
        self.has_more = False
        """Whether another round is due at once: the last reached a bound, or freed room behind a worker."""
        self._passed_over: set[WorkerRecord] = set()
        """The workers that such a round did not come to. They go first, so that no queue starves."""

    @property
    def has_backlog(self) -> bool:
        """Right after a dispatch: whether runs are left that lack only a free worker."""
        kinds = {worker.kind for worker in self._workers.by_id.values() if worker.takes_runs}
        return any(kind and self._lanes.order.first(kind) for kind in kinds)

    def dispatch(self) -> list[ReportLost | Execute]:
        return [*self.lost.hand_out(), *self._hand_out_runs()]

    def _hand_out_runs(self) -> list[Execute]:
        self._transitions.note_started(w.oldest_run for w in self._workers.by_id.values() if w.runs)
        workers = [w for w in self._workers.by_id.values() if w.takes_runs and (w.shared or not w.runs)]
        if not workers or not self._lanes.order:
            self.has_more = False
            return []
        ready = self._new_round()
        given: _Given = {}
        places_freed = self._lanes.places_freed
        first = [worker for worker in workers if worker in self._passed_over]
        for group in first, [worker for worker in workers if worker not in self._passed_over]:
            if group and not ready.is_spent:
                self._serve(group, ready, given)
                self._passed_over = set(group).difference(given) if ready.is_spent else set()
        self.has_more = ready.is_spent or self._lanes.places_freed > places_freed
        self._limits.save()
        endings = self._endings_of(run for runs in given.values() for run in runs if run.attempts > 1)
        commands = {worker: self._command(worker, runs, endings) for worker, runs in given.items() if runs}
        if traced := [worker for worker in commands if worker.is_traced]:
            self._add_details([(task, w.runs[task.run]) for w in traced for task in commands[w].tasks])
        return [*commands.values()]

    def _endings_of(self, repeated: Iterable[RunRecord]) -> Endings:
        may_retry = [run.id for run in repeated if self._catalog.spec(run.job).retry.attempts > 1]
        return self._history.count_endings(may_retry)

    def _serve(self, workers: list[WorkerRecord], ready: ReadyRuns, given: _Given) -> None:
        """Each worker that has had its chance is entered in `given`, if only with no runs."""
        idle = [worker for worker in workers if not worker.runs]
        spare = None
        for worker in idle:
            if ready.is_spent:
                return
            sharings: Sequence[Sharing] = SHARINGS
            if worker is idle[-1] and self._is_spare(worker):
                spare = worker
                sharings = self._left_over(worker, ready)
            given[worker] = self._start(worker, sharings, ready, last=worker is idle[-1])
        self._fill(workers, ready, given)
        if spare and not spare.runs:  # It takes what the others had no room for after all.
            given[spare] = self._start(spare, self._left_over(spare, ready), ready, last=True)
            self._fill([spare], ready, given)

    def _fill(self, workers: list[WorkerRecord], ready: ReadyRuns, given: _Given) -> None:
        """Spread runs over the workers that execute side by side, in growing portions."""
        portion = 1
        while sharing := [worker for worker in workers if worker.shared and worker.runs]:
            sharing.sort(key=lambda worker: len(worker.runs))
            workers = []
            for worker in sharing:
                if ready.is_spent:
                    return
                runs = self._add(worker, ready, portion)
                given.setdefault(worker, []).extend(runs)
                if runs:
                    workers.append(worker)
            portion *= 2

    def _start(
        self, worker: WorkerRecord, sharings: Sequence[Sharing], ready: ReadyRuns, last: bool
    ) -> list[RunRecord]:
        """Give an idle worker its first run and, if that is short, the short ones that follow it."""
        batch: list[RunRecord] = []
        seconds = BATCH_SECONDS
        bytes_left = BATCH_BYTES
        measured = self.durations.measured
        # A run of unknown length may be long, so none is put behind it while another worker is idle.
        unmeasured = self.durations.unmeasured if last else BATCH_SECONDS

        def wanted(job: str, sharing: Sharing) -> int:
            if sharing == "alone" or worker.places(sharing):
                return 0 if batch else 1
            fitting = int(seconds / max(measured.get(job, unmeasured), 1e-6))
            return min(fitting if batch else max(fitting, 1), self._batch_runs - len(batch))

        while (
            seconds > 0 and bytes_left > 0 and (fetched := ready.fetch(worker, sharings, wanted, bytes_left))
        ):
            runs, sharing, size = fetched
            batch += runs
            self._assign(worker, fetched, shared=bool(worker.places(sharing)))
            if worker.shared or sharing == "alone":
                break
            seconds -= len(runs) * measured.get(runs[0].job, unmeasured)
            bytes_left -= size
        return batch

    def _add(self, worker: WorkerRecord, ready: ReadyRuns, portion: int) -> list[RunRecord]:
        """Give more runs to a worker that is executing some side by side."""
        if not worker.window.is_open or self._must_drain(worker, ready):
            return []
        room = self._room(worker)
        added: list[RunRecord] = []

        def wanted(_: str, sharing: Sharing) -> int:
            return min(room[sharing], portion - len(added), worker.window.runs)

        while len(added) < portion and worker.window.is_open:
            sharings = [sharing for sharing in SHARINGS if room[sharing] > 0]
            fetched = ready.fetch(worker, sharings, wanted, worker.window.size)
            if not fetched:
                break
            runs, sharing, _ = fetched
            room[sharing] -= len(runs)
            added.extend(runs)
            self._assign(worker, fetched, shared=True)
        return added

    def _room(self, worker: WorkerRecord) -> dict[Sharing, int]:
        counts = worker.job_counts()
        on_loop = sum(count for job, count in counts.items() if self._catalog.spec(job).sharing == "async")
        return {
            "async": worker.places("async") - on_loop,
            "sync": worker.places("sync") - (len(worker.runs) - on_loop),
            "alone": 0,
        }

    def _is_spare(self, worker: WorkerRecord) -> bool:
        """Whether the last idle worker should be kept for jobs that need a worker to themselves."""
        if not any(other.shared and other.runs for other in self._workers.by_id.values()):
            return False
        return not all(map(worker.places, self._catalog.sharings(worker.jobs or frozenset())))

    def _left_over(self, spare: WorkerRecord, ready: ReadyRuns) -> list[Sharing]:
        """The sharings whose next runs no busy worker has room for."""
        firsts = filter(None, [ready.first(spare, [sharing]) for sharing in SHARINGS])
        return [first.route.sharing for first in firsts if not self._can_join_others(first.route, ready)]

    def _can_join_others(self, route: Route, ready: ReadyRuns) -> bool:
        return any(
            other.window.opens_soon(self._clock.monotonic)
            and _takes(other, route)
            and self._room(other)[route.sharing] > 0
            and not self._must_drain(other, ready)
            for other in self._workers.by_id.values()
            if other.shared and other.runs
        )

    def _must_drain(self, worker: WorkerRecord, ready: ReadyRuns) -> bool:
        """Whether the most urgent run needs an empty worker, and no other is in sight."""
        if (first := ready.first(worker, SHARINGS)) is None:
            return False
        route = first.route
        if worker.places(route.sharing):
            return False
        if worker in ready.begun:  # Its runs will hold it in any case, so it takes more that are as urgent.
            next_shared = ready.first(worker, [sharing for sharing in SHARINGS if worker.places(sharing)])
            if next_shared and next_shared.entry.head[0] == first.entry.head[0]:
                return False
        rivals = [other for other in self._workers.by_id.values() if _takes(other, route)]
        if any(not (other.shared and other.runs) for other in rivals):
            return False
        return worker is self._soonest_empty(rivals)

    def _soonest_empty(self, workers: list[WorkerRecord]) -> WorkerRecord | None:
        """Waiting is no use behind a run that has far outlasted all of its job's, as it may never end."""
        ages = {worker: self._clock.wall - worker.oldest_run.started_at for worker in workers}
        hopeful = [worker for worker in workers if ages[worker] < _SHORT_DRAIN] or [
            each for each in workers if ages[each] < 2 * self.durations.longest.get(each.oldest_run.job, 0.0)
        ]
        return min(hopeful, key=lambda worker: len(worker.runs), default=None)

    def _assign(self, worker: WorkerRecord, fetched: Fetched, shared: bool) -> None:
        runs = fetched.runs
        for run in runs:
            run.started_at = self._clock.wall
            run.attempts += 1
            run.in_line = not shared
        if not worker.runs:
            worker.shared = shared
            worker.window = Window()
            runs[0].in_line = False
        if shared and worker.profile and worker.profile.confirms:
            worker.window.use(len(runs), fetched.size, self._clock.monotonic)
        worker.hold(runs)

    def _command(self, worker: WorkerRecord, runs: list[RunRecord], endings: Endings) -> Execute:
        attempts = RunColumns(attempts=[run.attempts for run in runs])
        self._transitions.move(runs, "running", attempts, worker=worker.id, started_at=self._clock.wall)
        specs = {job: self._catalog.spec(job) for job in {run.job for run in runs}}
        tasks = [
            Task(
                run=run.id,
                attempt=run.attempts,
                job=run.job,
                call=run.call or b"",
                scheduled_for=run.scheduled_for,
                timeout=run.timeout or specs[run.job].timeout,
                meta=run.meta,
                retries_left=specs[run.job].retry.attempts - 1,
            )
            for run in runs
        ]
        for task in tasks if endings else ():
            task.retries_left = max(task.retries_left - count_failures(endings, task.run), 0)
        for run, task in zip(runs, tasks, strict=True):
            run.has_arguments = run.call != NO_ARGUMENTS
            run.call = None  # The store has the arguments, should they be needed again.
            if run.log:
                task.log, task.waits, run.log = run.log, run.waits, None
        return Execute(worker.id, tasks, worker.shared, confirm=not worker.window.is_open)


def _takes(worker: WorkerRecord, route: Route) -> bool:
    return worker.takes_runs and worker.kind in route.kinds
