"""A worker that dies cannot tell its tracers of its attempts, so another worker is asked to.

They wait only in memory. A report is worth no write to the store, where the run's history has the same facts.
"""

from collections import defaultdict, deque
from functools import partial

from msgspec.structs import replace

from sched_protocol.pool.messages import LostAttempt, Outcome, ReportLost, Task
from sched_supervisor.core.model import RunRecord
from sched_supervisor.core.state import State
from sched_supervisor.core.state.workers import WorkerRecord

from .details import add_details

MOST_WAITING = 100
"""For each job and queue, only the latest so many wait for a worker."""


_Waiting = deque[tuple[LostAttempt, RunRecord]]


class LostAttempts:
    def __init__(self, state: State) -> None:
        self._state = state
        self._waiting = defaultdict[tuple[str, str], _Waiting](partial(deque, maxlen=MOST_WAITING))
        self._last_suspected: str | None = None

    def note(self, worker: WorkerRecord, run: RunRecord, outcome: Outcome, is_final: bool) -> None:
        """Runs that only shared a worker's fate, and will run again, make one report for a crash, or none."""
        worker.draining = True  # The news that it is gone may come a turn later.
        is_news = outcome.ending in ("crashed", "timed_out")
        if outcome.ending == "suspected":
            is_news = self._last_suspected != worker.id
            self._last_suspected = worker.id
        elif outcome.ending == "interrupted" and run.cancelling:  # Its pool was gone before the cancel came.
            outcome = replace(outcome, ending="cancelled")
        if is_news or is_final:
            task = Task(run.id, outcome.attempt, run.job, b"", run.scheduled_for, meta=run.meta)
            lost = LostAttempt(task, outcome, is_final)
            self._waiting[run.job, run.queue].append((lost, replace(run, call=None)))

    def hand_out(self) -> list[ReportLost]:
        """Only idle workers are asked, as a report waits for the network. A replacement starts as one."""
        commands = []
        for job, queue in [*self._waiting]:
            workers = self._state.workers.by_id.values()
            able = [w for w in workers if w.is_serving and job in (w.jobs or ()) and w.serves(queue)]
            traced = [worker for worker in able if worker.is_traced]
            if able and not traced:
                del self._waiting[job, queue]
            elif idle := next((worker for worker in traced if worker.state == "idle"), None):
                commands.append(self._command(idle, self._waiting.pop((job, queue))))
        return commands

    def _command(self, worker: WorkerRecord, waiting: _Waiting) -> ReportLost:
        add_details(self._state, [(lost.task, run) for lost, run in waiting])
        return ReportLost(worker.id, [lost for lost, _ in waiting])
