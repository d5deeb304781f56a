"""Puts the parts of the state machine together, and feeds them what pools and the clock have to say."""

from collections.abc import Callable
from math import inf
from random import Random
from typing import NamedTuple

from sched_protocol.errors import InvalidRequest
from sched_protocol.limits import HISTORY_BYTES
from sched_protocol.pool import messages
from sched_protocol.requests import PutSchedule, SetPaused

from .clock import Clock
from .definitions import Definitions
from .dispatch.dispatcher import BATCH_RUNS, Dispatcher
from .dispatch.policy import LanePolicy, OldestFirst
from .dispatch.ready_runs import NO_ROOM
from .model import Lane, ScheduleState
from .retention.pruning import Pruner
from .retention.space import DiskSpace
from .retention.trimming import Trimmer
from .runs.admin import RunAdmin
from .runs.enqueue import Admission
from .runs.followers import Followers
from .runs.outcomes import Outcomes
from .scheduling.clock_steps import ClockSteps
from .scheduling.runner import ScheduleRunner
from .state.catalog import EVERYTHING, Catalog
from .state.lanes import Lanes, Route
from .state.limits import Limits
from .state.transitions import Transitions
from .state.workers import Window, WorkerRecord, WorkerRegistry
from .store import StoreProtocol

_CASCADE_STEPS = 8
_CASCADE_RUNS = 1000
"""A turn goes on with cascades for so many steps, or until it has reached so many followers."""


class Settings(NamedTuple):
    keep_runs: int = 10_000
    keep_for: float = 3600.0
    keep_bytes: int = HISTORY_BYTES
    batch_runs: int = BATCH_RUNS
    lane_policy: Callable[[], LanePolicy] = OldestFirst


class Core:
    """All of it can be rebuilt from the store and the pools' snapshots."""

    def __init__(self, store: StoreProtocol, settings: Settings, clock: Clock, random: Random) -> None:
        self.store = store
        self.clock = clock
        self.catalog = catalog = Catalog(store)
        self.workers = workers = WorkerRegistry(store.runs.running())
        policy = settings.lane_policy()
        self.lanes = lanes = Lanes(self._route_of, policy.place)
        lanes.reset(store.runs.heads())
        self.limits = limits = Limits(store.rate_log, workers, clock)
        self.runs = runs = Transitions(store, lanes, clock)
        self.trimmer = Trimmer(store, clock, self._prune, settings.keep_bytes, settings.keep_for)
        self.space = DiskSpace(store, catalog, self.trimmer, clock)
        self.dispatcher = Dispatcher(
            store.runs, catalog, workers, lanes, policy, limits, self.space, runs, clock, settings.batch_runs
        )
        self.outcomes = Outcomes(store.history, catalog, limits, runs, clock, random, self.dispatcher.measure)
        self.pruner = Pruner(store, catalog, clock, self._prune, settings.keep_runs, settings.keep_for)
        self.followers = Followers(store, runs)
        self.admission = Admission(store, catalog, runs, self.followers, self.space, clock)
        self.clock_steps = ClockSteps(store, catalog, runs, clock)
        self.schedule_runner = ScheduleRunner(store, catalog, workers, runs, self.clock_steps, clock)
        self.definitions = Definitions(store, catalog, workers, lanes, runs, self.schedule_runner)
        self.changes = RunAdmin(store, workers, runs, self.followers, clock, self._conclude)
        self.schedule_runner.is_resuming = True  # The last leader may have left off in the middle.
        seen_at = store.schedules.last_seen() or 0.0
        if seen_at > clock.wall + 1 and not self.clock_steps.are_revising_schedules:
            self.set_back(seen_at - clock.wall)

    @property
    def has_more(self) -> bool:
        """Whether long work is under way, of which `advance` does the next chunk."""
        return bool(
            self.store.dependencies.has_cascades
            or self.pruner.sweeping
            or self.trimmer.trimming
            or self.clock_steps.pending
            or self.schedule_runner.is_resuming
            or self.definitions.renaming
        )

    def advance(self, awake_since: float | None) -> None:
        """Do what the time, and this turn's events, have made due.

        `awake_since` is when the first workers had booted. While it is None, no slot fires.
        """
        self._conclude()
        if self.store.dependencies.has_cascades:
            self._cascade()
        if self.clock_steps.pending:
            self._revise()
        if self.definitions.renaming:
            self.definitions.rename_runs()
        if self.schedule_runner.is_resuming:
            self.schedule_runner.resume()
        self.runs.promote_due()
        for gate in self.limits.expire():
            self.lanes.reopen(gate)
        if self.space.held and self.space.release():
            self.lanes.reopen(NO_ROOM)
        if awake_since is not None:
            self.schedule_runner.fire(awake_since)
        self.pruner.step()
        self.trimmer.step()
        self._conclude()
        self.catalog.save()

    def wait(self, awake: bool) -> float:
        """Seconds until `advance` has something to do."""
        if self.has_more or (awake and self.dispatcher.has_more):
            return 0.0
        wait = inf
        now = self.clock.wall
        if self.runs.next_due is not None:
            wait = self.runs.next_due - now
        if awake and self.schedule_runner.next_due is not None:
            wait = min(wait, self.schedule_runner.next_due - now)
        if self.lanes.held and self.limits.deadline is not None:
            wait = min(wait, self.limits.deadline - self.clock.monotonic)
        return wait

    def set_back(self, seconds: float) -> None:
        self.clock_steps.begin(seconds)
        self._revise()

    def set_paused(self, request: SetPaused) -> None:
        if request.job and request.queue:
            raise InvalidRequest("name a job or a queue, not both")
        scope = EVERYTHING
        if request.job:
            scope = ("job", self.catalog.find(request.job).spec.name)
        elif request.queue:
            scope = ("queue", request.queue)
        self.catalog.set_paused(scope, request.paused)
        if not request.paused:
            self.lanes.regroup()
            self.schedule_runner.resume()

    def put_schedule(self, request: PutSchedule) -> ScheduleState:
        self.space.require(len(request.call))
        try:
            request.rule.validate()
        except ValueError as error:
            raise InvalidRequest(str(error)) from None
        spec = self.catalog.accept(request.job, request.origin).spec
        return self.schedule_runner.put(spec, request.name, request.rule, request.call)

    def cancel_job(self, name: str) -> bool:
        if job := self.catalog.get(name):
            self.schedule_runner.remove(job.spec.name)
            job.cancelled = True
            self.catalog.touch(job)
        return job is not None

    def observe(self, worker: WorkerRecord, event: messages.PoolEvent) -> None:
        """Take in an event about one worker."""
        match event:
            case messages.AttemptsEnded():
                self.outcomes.settle(worker, self.space.fit_outcomes(worker, event.outcomes))
                if self.clock_steps.pending:  # Their retries are timed by the new clock.
                    self.clock_steps.exempt_runs([outcome.run for outcome in event.outcomes])
            case messages.AttemptsReturned():
                self.outcomes.take_back(worker, event.attempts)
            case messages.TasksTaken():
                worker.window = Window()
            case messages.WorkerStarted():
                worker.profile = event
            case messages.WorkerReady():
                if self.workers.set_jobs(worker, event.jobs):
                    self.lanes.regroup()
            case messages.WorkerDraining():
                worker.draining = True
            case messages.MemorySampled():
                worker.memory = event.memory
            case messages.WorkerGone():
                self._dismiss(worker)

    def note(self, event: messages.OutputWritten | messages.ProgressReported) -> None:
        """Keep what an attempt has to say, unless it is no longer the run's current one."""
        worker = self.workers.holder(event.run)
        if worker is None or not worker.holds(event.run, event.attempt):
            return
        run = worker.runs[event.run]
        if isinstance(event, messages.ProgressReported):
            self.store.history.set_progress(run.id, event.progress)
        elif output := self.space.fit_output(run, event):
            self.store.history.add_output(run, output)

    def reconcile(self, pool: str, holding: messages.PoolSnapshot) -> None:
        """Requeue the attempts that a snapshot lacks, and cancel those that the pool should not have."""
        for worker in self.workers.of_pool(pool):
            held = holding.attempts.get(worker.id)
            if held is None:
                self._dismiss(worker)
                continue
            self._take_back_all_but(worker, held)
            worker.shared = worker.id in holding.sharing
            worker.window = Window.after_snapshot(worker.id in holding.unconfirmed)
            for run_id, attempt in held:
                if not worker.holds(run_id, attempt) or worker.runs[run_id].cancelling:
                    self.changes.commands.append(messages.Cancel(worker.id, run_id, attempt))

    def lose_pool(self, pool: str, cause: str) -> None:
        """The pool's workers are known to be dead."""
        for worker in self.workers.of_pool(pool):
            self.outcomes.abandon(worker, cause)
            del self.workers.by_id[worker.id]

    def _dismiss(self, worker: WorkerRecord) -> None:
        self._take_back_all_but(worker, [])
        del self.workers.by_id[worker.id]

    def _take_back_all_but(self, worker: WorkerRecord, held: list[tuple[int, int]]) -> None:
        attempts = [(run.id, run.attempts) for run in worker.runs.values()]
        kept = set(held)
        self.outcomes.take_back(worker, [attempt for attempt in attempts if attempt not in kept])

    def _conclude(self) -> None:
        """Tell the followers and the schedules of the runs that have finished."""
        if finished := self.runs.finished:
            self.runs.finished = []
            self.followers.announce(finished)
            self.schedule_runner.follow_up(finished)

    def _cascade(self) -> None:
        reached = 0
        for _ in range(_CASCADE_STEPS):
            reached += self.followers.step()
            self._conclude()
            if reached >= _CASCADE_RUNS or not self.store.dependencies.has_cascades:
                return

    def _revise(self) -> None:
        self.clock_steps.step()
        self.schedule_runner.find_next_due()

    def _prune(self, ids: list[int]) -> None:
        self._conclude()  # A run's followers must hear of its end before it goes.
        self.runs.delete(self.store.runs.get(ids))

    def _route_of(self, lane: Lane) -> Route:
        sharing = "alone" if lane.alone else self.catalog.spec(lane.job).sharing
        return Route(lane.queue, sharing, tuple(jobs for jobs in self.workers.job_sets if lane.job in jobs))
