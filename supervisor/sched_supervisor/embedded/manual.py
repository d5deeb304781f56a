"""Through these calls by job name, a host program learns what is due and executes the jobs itself."""

import builtins
from collections.abc import Callable
from typing import Unpack

from sched_jobs import CancelToken, Client, checks
from sched_protocol.limits import ERROR_CHARACTERS
from sched_protocol.pool.messages import Outcome
from sched_protocol.records import Ending, JobInfo
from sched_protocol.requests import CancelJob
from sched_protocol.schedules import Schedule
from sched_protocol.text import clip
from sched_supervisor.core.state.catalog import EVERYTHING
from sched_supervisor.inprocess.transport import DirectTransport
from sched_worker.child.attempt import Attempt

from .registrations import HOST_QUEUE, OWN_QUEUE, WORKFLOW_QUEUE, Policy, Registrations, SchedulerRunner


class ManualScheduler:
    def __init__(self, registrations: Registrations) -> None:
        self._registrations = registrations
        self._host = SchedulerRunner("host", registrations)
        self._executing: dict[str, Attempt] = {}
        """What the host is executing, by job name."""

    @property
    def client(self) -> Client:
        """A Client gives the history and the rest: `client.runs()`, `client.why(name)`, `client.events()`."""
        return Client(DirectTransport(self._registrations.post))

    def add_job(
        self, name: str, function: Callable[[], object] | None = None, **policy: Unpack[Policy]
    ) -> None:
        """Make a job due at once, one time. With no function, the host executes it."""
        with self._registrations.lock:
            self._registrations.register(name, None, function, policy)
            self._registrations.make_due(name)

    def add_scheduled_job(
        self,
        name: str,
        schedule: Schedule,
        function: Callable[[], object] | None = None,
        **policy: Unpack[Policy],
    ) -> None:
        """Add or replace a job. If its schedule is unchanged, it keeps its place in time."""
        self._registrations.register(name, checks.schedule(schedule), function, policy)

    def tick(self) -> builtins.list[str]:
        """Mark what is due now as running, and return the names, in the order of registration."""
        return self._tick(None)

    def tick_at(self, unix_time: float) -> builtins.list[str]:
        """`tick` at a given time. The scheduler's clock stays there until the next tick."""
        return self._tick(unix_time)

    def mark_started(self, name: str) -> bool:
        """Note that the job starts now, also if no tick named it. False if it is paused or cancelled."""
        with self._registrations.engine() as engine:
            job = engine.catalog.find(name)
            if name in self._executing:
                self._executing[name].started_at = engine.now.wall
            elif job.spec.queue == WORKFLOW_QUEUE:
                raise ValueError(f"{name} is a workflow or a step, which only the scheduler can execute")
            elif not (job.cancelled or engine.catalog.paused(name, job.spec.queue)):
                if not engine.has_active_run(name):
                    self._registrations.make_due(name)
                self._hand_out([job.spec.queue], only=name)
            return name in self._executing

    def mark_finished(self, name: str, success: bool = True, error: str | None = None) -> bool:
        """Record how the job's run ended. False if it was not running."""
        with self._registrations.engine() as engine:
            engine.catalog.find(name)
            if name not in self._executing:
                return False
            cause = clip(str(error or "the host reported a failure"), ERROR_CHARACTERS)
            self._end(name, engine.now.wall, "succeeded" if success else "raised", None if success else cause)
            return True

    def requeue_orphaned_runs(self) -> int:
        """Make due again what was executing, here or when the store was last used. Returns how many."""
        with self._registrations.engine() as engine:
            count = self._registrations.inherited
            self._registrations.inherited = 0
            for name in [*self._executing]:
                count += not engine.catalog.find(name).cancelled
                # Unlike an interruption, this ending never backs off, so the very next tick names the job.
                self._end(name, engine.now.wall, "deferred", "the host gave it up as orphaned")
            return count

    def cancel(self, name: str) -> bool:
        """Stop the job for good, and set its token. Returns whether it existed."""
        with self._registrations.lock:
            existed = self.client.request(CancelJob(checks.name(name, "the job's name")))
            if existed:
                self._registrations.forget(name)
                self.client.cancel(job=name, state="queued")
                self.client.cancel(job=name, state="running")
                self._registrations.token(name).set()
            return existed

    def cancel_token_for(self, name: str) -> CancelToken | None:
        """The token that `cancel` sets, for the job to watch, or None if there is no such job."""
        with self._registrations.engine() as engine:
            if (job := engine.catalog.get(name)) is None:
                return None
            token = self._registrations.token(name)
            if job.cancelled:
                token.set()
            return token

    def pause(self, name: str | None = None) -> None:
        """Start no more runs of this job or, with no name, of any."""
        self.client.pause(name)

    def resume(self, name: str | None = None) -> None:
        self.client.resume(name)

    def is_paused(self, name: str | None = None) -> bool:
        with self._registrations.engine() as engine:
            if name is None:
                return EVERYTHING in engine.catalog.pauses
            return engine.catalog.paused(name, engine.catalog.find(name).spec.queue)

    def list(self) -> builtins.list[JobInfo]:
        """The jobs in the order of registration, each with its `name`, `state` and `next_at`."""
        with self._registrations.lock:
            return sorted(self.client.jobs(), key=lambda job: -job.spec.priority)

    def running_count(self) -> int:
        return sum(job.state == "running" for job in self.list())

    def pending_count(self) -> int:
        """How many jobs wait for their next run, paused ones among them."""
        waiting = (job for job in self.list() if job.state in ("pending", "paused"))
        return sum(bool(job.next_at or job.runs["queued"]) for job in waiting)

    def flush_checkpoint(self) -> None:
        """Make sure that all is in the store. Every call commits, so this matters only after a failure."""
        with self._registrations.engine() as engine:
            engine.turn()

    def _host_queues(self) -> builtins.list[str]:
        return [HOST_QUEUE, OWN_QUEUE]

    def _tick(self, now: float | None) -> builtins.list[str]:
        with self._registrations.lock:
            self._registrations.fire_due(now)
            return self._hand_out(self._host_queues())

    def _hand_out(self, queues: builtins.list[str], only: str | None = None) -> builtins.list[str]:
        attempts = {attempt.task.job: attempt for attempt in self._host.take(queues, only)}
        self._executing |= attempts
        return [*attempts]

    def _end(self, name: str, now: float, ending: Ending, error: str | None) -> None:
        attempt = self._executing.pop(name)
        task = attempt.task
        self._host.end(attempt, Outcome(task.run, task.attempt, ending, attempt.started_at, now, error=error))
        self._registrations.changed.set()
