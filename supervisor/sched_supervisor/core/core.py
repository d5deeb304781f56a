"""Puts the parts of the state machine together, and feeds them what pools and the clock have to say."""

from math import inf
from random import Random
from typing import NamedTuple

from sched_protocol import pools
from sched_protocol.errors import InvalidRequest, StoreFailed
from sched_protocol.requests import PutSchedule, SetPaused

from .catalog import EVERYTHING, Catalog
from .changes import Changes
from .clock import Clock
from .definitions import Definitions
from .dispatch import BATCH_RUNS, Dispatcher
from .intake import Intake
from .lanes import Lanes, Route
from .ledger import Ledger
from .limits import Limits
from .model import Lane, Plan
from .outcomes import Outcomes
from .pruning import Pruner
from .roster import Roster, Worker
from .runs import Runs
from .timetable import Timetable
from .window import Window


class Settings(NamedTuple):
    keep_runs: int = 10_000
    keep_for: float = 3600.0
    batch_runs: int = BATCH_RUNS


class Core:
    """All of it can be rebuilt from the ledger and the pools' roll calls."""

    def __init__(self, ledger: Ledger, settings: Settings, clock: Clock, random: Random) -> None:
        self.ledger, self.clock = ledger, clock
        self.catalog = catalog = Catalog(ledger.registry)
        self.roster = roster = Roster(ledger.runs.running())
        self.lanes = lanes = Lanes(self._route_of, ledger.runs.heads())
        self.limits = limits = Limits(ledger.ties, roster, clock)
        self.runs = runs = Runs(ledger.runs, lanes, clock)
        self.dispatcher = Dispatcher(
            ledger.runs, catalog, roster, lanes, limits, runs, clock, settings.batch_runs
        )
        self.outcomes = Outcomes(
            ledger.history, catalog, limits, runs, clock, random, self.dispatcher.measure
        )
        self.intake = Intake(ledger, catalog, runs, clock)
        self.timetable = Timetable(ledger, catalog, roster, runs, clock)
        self.definitions = Definitions(ledger, catalog, roster, lanes, self.timetable)
        self.changes = Changes(ledger, roster, runs, self.intake, clock, self._conclude)
        self.pruner = Pruner(
            ledger, catalog, clock, self.changes.delete, settings.keep_runs, settings.keep_for
        )
        if (seen_at := ledger.plans.last_seen()) and seen_at > clock.wall + 1:
            self.set_back(seen_at - clock.wall)

    def advance(self, awake_since: float | None) -> None:
        """Do what the time, and this turn's events, have made due.

        `awake_since` is when the first workers had booted. While it is None, no slot fires.
        """
        self._conclude()
        self.runs.promote_due()
        for gate in self.limits.expire():
            self.lanes.reopen(gate)
        if awake_since is not None:
            self.timetable.fire(awake_since)
        self.pruner.step()
        self._conclude()
        self.catalog.save()

    def wait(self, awake: bool) -> float:
        """Seconds until `advance` has something to do."""
        if self.pruner.sweeping or (awake and self.dispatcher.has_more):
            return 0.0
        wait, now = inf, self.clock.wall
        if self.runs.next_due is not None:
            wait = self.runs.next_due - now
        if awake and self.timetable.next_due is not None:
            wait = min(wait, self.timetable.next_due - now)
        if self.lanes.held and self.limits.deadline is not None:
            wait = min(wait, self.limits.deadline - self.clock.monotonic)
        return wait

    def set_back(self, seconds: float) -> None:
        self.timetable.set_back(seconds)
        self.runs.set_back(seconds)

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
            self.timetable.resume()

    def put_schedule(self, request: PutSchedule) -> Plan:
        if shortage := self.ledger.shortage(len(request.call)):
            raise StoreFailed(shortage)
        try:
            request.rule.validate()
        except ValueError as error:
            raise InvalidRequest(str(error)) from None
        spec = self.catalog.accept(request.job, request.origin).spec
        return self.timetable.put(spec, request.name, request.rule, request.call)

    def cancel_job(self, name: str) -> bool:
        if job := self.catalog.get(name):
            self.timetable.remove(job.spec.name)
            job.cancelled = True
            self.catalog.touch(job)
        return job is not None

    def observe(self, worker: Worker, fact: pools.Fact) -> None:
        """Take in a fact about one worker."""
        match fact:
            case pools.Ended():
                self.outcomes.settle(worker, fact.outcomes)
            case pools.Returned():
                self.outcomes.take_back(worker, fact.attempts)
            case pools.Taken():
                worker.window = Window()
            case pools.WorkerStarted():
                worker.profile = fact
            case pools.WorkerReady():
                if self.roster.set_jobs(worker, fact.jobs):
                    self.lanes.regroup()
            case pools.WorkerDraining():
                worker.draining = True
            case pools.Measured():
                worker.memory = fact.memory
            case pools.WorkerGone():
                self._dismiss(worker)

    def note(self, fact: pools.Wrote | pools.Reached) -> None:
        """Keep what an attempt has to say, unless it is no longer the run's current one."""
        worker = self.roster.holder(fact.run)
        if worker is None or not worker.holds(fact.run, fact.attempt):
            return
        if isinstance(fact, pools.Wrote):
            self.ledger.history.add_output(fact)
        else:
            self.ledger.history.set_progress(fact.run, fact.progress)

    def reconcile(self, pool: str, holding: pools.Holding) -> None:
        """Requeue the attempts that a roll call lacks, and cancel those that the pool should not have."""
        for worker in self.roster.of_pool(pool):
            held = holding.attempts.get(worker.id)
            if held is None:
                self._dismiss(worker)
                continue
            self._take_back_all_but(worker, held)
            worker.shared = worker.id in holding.sharing
            worker.window = Window.after_roll_call(worker.id in holding.unconfirmed)
            for run_id, attempt in held:
                if not worker.holds(run_id, attempt) or worker.runs[run_id].cancelling:
                    self.changes.orders.append(pools.Cancel(worker.id, run_id, attempt))

    def lose_pool(self, pool: str, cause: str) -> None:
        """The pool's workers are known to be dead."""
        for worker in self.roster.of_pool(pool):
            self.outcomes.abandon(worker, cause)
            del self.roster.workers[worker.id]

    def _dismiss(self, worker: Worker) -> None:
        self._take_back_all_but(worker, [])
        del self.roster.workers[worker.id]

    def _take_back_all_but(self, worker: Worker, held: list[tuple[int, int]]) -> None:
        attempts, kept = [(run.id, run.attempts) for run in worker.runs.values()], set(held)
        self.outcomes.take_back(worker, [attempt for attempt in attempts if attempt not in kept])

    def _conclude(self) -> None:
        """Release or cancel what waited for the runs that have finished, which may finish more."""
        while finished := self.runs.finished:
            self.runs.finished = []
            if self.ledger.runs.census.by_stage["waiting"]:
                self.intake.resolve(finished)
            self.timetable.follow_up(finished)

    def _route_of(self, lane: Lane) -> Route:
        sharing = "alone" if lane.alone else self.catalog.spec(lane.job).sharing
        return Route(lane.queue, sharing, tuple(jobs for jobs in self.roster.repertoires if lane.job in jobs))
