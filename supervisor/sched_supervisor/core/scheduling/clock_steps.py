"""After the clock was set back, the schedules and the delays are revised, a chunk at a time."""

from sched_protocol.requests import CHUNK
from sched_supervisor.core.model import ClockStep, ScheduleState
from sched_supervisor.core.state import State

from .slots import set_back


class ClockSteps:
    """This revises what is stored after a clock step. What is stored meanwhile is exempt."""

    def __init__(self, state: State) -> None:
        self._run_store = state.store.runs
        self._schedules = state.store.schedules
        self._catalog = state.catalog
        self._transitions = state.transitions
        self._workflow_logs = state.workflow_logs
        self._clock = state.clock
        self.pending = self._schedules.clock_steps()

    @property
    def are_revising_schedules(self) -> bool:
        return any(step.schedules_after is not None for step in self.pending)

    def begin(self, seconds: float) -> None:
        number = self.pending[-1].number + 1 if self.pending else 1
        runs_below = self._run_store.last_id + 1
        step = ClockStep(number, seconds, self._clock.wall, runs_below, schedules_after=("", ""))
        self._schedules.save_clock_step(step)
        self.pending.append(step)

    def revise_chunk(self) -> None:
        """The schedules go first, as no slot fires until they are done."""
        step = next((each for each in self.pending if each.schedules_after is not None), self.pending[0])
        if step.schedules_after is not None:
            chunk = self._schedules.page(None, step.schedules_after, CHUNK)
            self._schedules.advance([schedule for schedule in chunk if self._revise(step, schedule)])
            step.schedules_after = chunk[-1].key if len(chunk) == CHUNK else None
        if step.schedules_after is None:
            step.runs_below = self._run_store.shift_delays(-step.seconds, step.runs_below, step.exempt_runs)
            self._transitions.find_next_due()
            self._transitions.find_next_expiry()
            self._workflow_logs.find_next_due()
        self._schedules.save_clock_step(step)
        if step.is_done:
            self.pending.remove(step)

    def revise_now(self, schedule: ScheduleState) -> None:
        """Bring a stored schedule up to date out of turn, as it is about to be changed."""
        for step in self.pending:
            is_to_come = step.schedules_after is not None and schedule.key > step.schedules_after
            if is_to_come and self._revise(step, schedule):
                self._schedules.advance([schedule])
        self.exempt_schedule(schedule)

    def exempt_schedule(self, schedule: ScheduleState) -> None:
        for step in self.pending:
            step.exempt_schedules.add(schedule.key)

    def exempt_runs(self, ids: list[int]) -> None:
        for step in self.pending:
            step.exempt_runs.update(ids)

    def _revise(self, step: ClockStep, schedule: ScheduleState) -> bool:
        if schedule.key in step.exempt_schedules:
            return False
        return set_back(self._catalog.spec(schedule.job), schedule, step.noticed_at, step.seconds)
