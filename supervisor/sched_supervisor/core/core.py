"""Core wires the parts of the state machine together, and `advance` gives the order of a turn's work."""

from math import inf
from random import Random
from typing import NamedTuple

from sched_protocol.limits import HISTORY_BYTES

from .clock import Clock
from .definitions import Definitions
from .dispatch.dispatcher import BATCH_RUNS, Dispatcher
from .job_admin import JobAdmin
from .retention import KEEP_FOR, KEEP_RUNS
from .retention.pruning import Pruner
from .retention.space import DiskSpace
from .retention.trimming import Trimmer
from .runs.admin import RunAdmin
from .runs.debounce import Debouncer
from .runs.enqueue import Admission
from .runs.followers import Followers
from .runs.misfits import Misfits
from .runs.outcomes import Outcomes
from .runs.workflow_admin import WorkflowAdmin
from .scheduling.clock_steps import ClockSteps
from .scheduling.runner import ScheduleRunner
from .state import State
from .store import StoreProtocol
from .worker_events import WorkerEvents
from .workflows.messages import Messages
from .workflows.replays import Replays
from .workflows.steps import Steps


class Settings(NamedTuple):
    keep_runs: int = KEEP_RUNS
    keep_for: float = KEEP_FOR
    keep_bytes: int = HISTORY_BYTES
    batch_runs: int = BATCH_RUNS
    is_continuous: bool = False
    """Whether turns come at least once a second, so that a longer silence is an outage."""


class Core:
    """The core is the state machine. It can be rebuilt from the store and the pools' snapshots."""

    def __init__(
        self,
        store: StoreProtocol,
        settings: Settings,
        clock: Clock,
        random: Random,
        is_read_only: bool = False,
    ) -> None:
        state = State(store, clock)
        self.store = store
        self.clock = clock
        self.catalog = state.catalog
        self.workers = state.workers
        self.lanes = state.lanes
        self.limits = state.limits
        self.transitions = state.transitions
        self.streaks = state.streaks
        self.expiry = state.expiry
        self.workflow_logs = state.workflow_logs

        self.clock_steps = ClockSteps(state)
        self.schedule_runner = ScheduleRunner(state, self.clock_steps)
        self.misfits = Misfits(state, self.schedule_runner)
        self.definitions = Definitions(state, self.schedule_runner, self.misfits)
        self.followers = Followers(state, self.schedule_runner)
        self._workflow_admin = WorkflowAdmin(state)
        self.run_admin = RunAdmin(state, self.followers, self.schedule_runner.firing, self._workflow_admin)
        prune = self.run_admin.prune
        self.pruner = Pruner(state, prune, keep_runs=settings.keep_runs, keep_for=settings.keep_for)
        self.trimmer = Trimmer(state, prune, keep_bytes=settings.keep_bytes, keep_for=settings.keep_for)
        self.space = DiskSpace(state, self.trimmer)
        self.admission = Admission(state, self.followers, self.space, Debouncer(state, self.clock_steps))
        self.dispatcher = Dispatcher(state, self.space, batch_runs=settings.batch_runs)
        outcomes = Outcomes(state, random, self.misfits, self.dispatcher.lost.note)
        self.messages = Messages(state, self.space)
        steps = Steps(state, self.admission, self.run_admin, self.followers)
        replays = Replays(state, steps, outcomes, self.run_admin, self.messages, self.space)
        self.worker_events = WorkerEvents(
            state, outcomes, replays, self.space, self.clock_steps, self.run_admin
        )
        self.job_admin = JobAdmin(state, self.schedule_runner, self.space)

        # The clock may have been set back while no supervisor ran.
        seen_at = 0.0 if is_read_only else store.schedules.last_seen() or 0.0
        if seen_at > clock.wall + 1 and not self.clock_steps.are_revising_schedules:
            self.set_back(seen_at - clock.wall)

    @property
    def has_more(self) -> bool:
        """Whether long work is under way, of which `advance` does the next chunk."""
        return bool(
            self.store.dependencies.has_cascades
            or self.store.workflows.has_step_cancels
            or self.pruner.sweeping
            or self.trimmer.trimming
            or self.clock_steps.pending
            or self.schedule_runner.is_resuming
            or self.definitions.renaming
            or self.misfits.reviews
        )

    def advance(self, awake_since: float | None, inbox_read_until: float = inf) -> None:
        """Do what the time, and this turn's events, have made due.

        `awake_since` is when the first workers had booted. While it is None, no slot fires.
        No wait times out after `inbox_read_until`, as its message may have been sent in time.
        """
        if self.store.workflows.has_step_cancels:
            self.run_admin.cancel_steps()
        self.followers.announce_finished()
        if self.store.dependencies.has_cascades:
            self.followers.cascade()
        if self.clock_steps.pending:
            self._revise()
        if self.definitions.renaming:
            self.definitions.rename_runs()
        if self.schedule_runner.is_resuming:
            self.schedule_runner.resume()
        self.misfits.step()
        self.transitions.promote_due()
        self.expiry.cancel_due()
        self.followers.announce_finished()  # An expired run must make way for its schedule's next.
        self.workflow_logs.wake_due(min(self.clock.wall, inbox_read_until))
        self.limits.expire()
        self.space.release()
        if awake_since is not None:
            self.schedule_runner.fire(awake_since)
        self.pruner.step()
        self.trimmer.step()
        self.followers.announce_finished()
        self.catalog.save()
        self.streaks.save()

    def wait(self, awake: bool) -> float:
        """Seconds until `advance` has something to do."""
        if self.has_more or (awake and self.dispatcher.has_more):
            return 0.0
        wait = min(self.transitions.next_expiry, self.workflow_logs.next_due) - self.clock.wall
        if self.transitions.next_due is not None:
            wait = min(wait, self.transitions.next_due - self.clock.wall)
        if awake:
            wait = min(wait, self.schedule_runner.next_due - self.clock.wall)
        if self.lanes.held and self.limits.deadline is not None:
            wait = min(wait, self.limits.deadline - self.clock.monotonic)
        return min(wait, self.lanes.claims.deadline - self.clock.monotonic)

    def set_back(self, seconds: float) -> None:
        self.clock_steps.begin(seconds)
        self.catalog.resumed_at.clear()
        self._revise()

    def _revise(self) -> None:
        self.clock_steps.revise_chunk()
        self.schedule_runner.find_next_due()
