"""Revises the schedules and the delays after the clock was set back, a chunk at a time."""

from sched_protocol.requests import CHUNK
from sched_supervisor.core.model import ClockStep, ScheduleState
from sched_supervisor.core.state import State

from .slots import set_back


class ClockSteps:
    """What is stored meanwhile already goes by the new clock, so each revision is told to leave it alone."""

    def __init__(self, state: State) -> None:
        self._store = state.store
        self._catalog = state.catalog
        self._transitions = state.transitions
        self._clock = state.clock
        self.pending = state.store.schedules.clock_steps()
        self._exempt_schedules: dict[int, set[tuple[str, str]]] = {}
        self._exempt_runs: dict[int, set[int]] = {}

    @property
    def are_revising_schedules(self) -> bool:
        return any(clock_step.schedules_after is not None for clock_step in self.pending)

    def begin(self, seconds: float) -> None:
        number = self.pending[-1].number + 1 if self.pending else 1
        clock_step = ClockStep(number, seconds, self._clock.wall, self._store.runs.last_id + 1, ("", ""))
        self._store.schedules.save_clock_step(clock_step)
        self.pending.append(clock_step)

    def step(self) -> None:
        """The schedules go first, as no slot fires until they are done."""
        clock_step = next(
            (each for each in self.pending if each.schedules_after is not None), self.pending[0]
        )
        if clock_step.schedules_after is not None:
            schedules = self._store.schedules.page(None, clock_step.schedules_after, CHUNK)
            self._store.schedules.advance(
                [schedule for schedule in schedules if self._revise(clock_step, schedule)]
            )
            clock_step.schedules_after = (
                (schedules[-1].job, schedules[-1].name) if len(schedules) == CHUNK else None
            )
        if clock_step.schedules_after is None:
            exempt = self._exempt_runs.get(clock_step.number, ())
            clock_step.runs_below = self._store.runs.shift_delays(
                -clock_step.seconds, clock_step.runs_below, exempt
            )
            self._transitions.find_next_due()
        self._store.schedules.save_clock_step(clock_step)
        if clock_step.is_done:
            self.pending.remove(clock_step)
            self._exempt_schedules.pop(clock_step.number, None)
            self._exempt_runs.pop(clock_step.number, None)

    def revise_now(self, schedule: ScheduleState) -> None:
        """Bring a stored schedule up to date out of turn, as it is about to be changed."""
        for clock_step in self.pending:
            if self._is_ahead_of(clock_step, schedule) and self._revise(clock_step, schedule):
                self._store.schedules.advance([schedule])
        self.exempt_schedule(schedule)

    def exempt_schedule(self, schedule: ScheduleState) -> None:
        for clock_step in self.pending:
            self._exempt_schedules.setdefault(clock_step.number, set()).add((schedule.job, schedule.name))

    def exempt_runs(self, ids: list[int]) -> None:
        for clock_step in self.pending:
            self._exempt_runs.setdefault(clock_step.number, set()).update(ids)

    def _is_ahead_of(self, clock_step: ClockStep, schedule: ScheduleState) -> bool:
        return (
            clock_step.schedules_after is not None
            and (schedule.job, schedule.name) > clock_step.schedules_after
        )

    def _revise(self, clock_step: ClockStep, schedule: ScheduleState) -> bool:
        if (schedule.job, schedule.name) in self._exempt_schedules.get(clock_step.number, ()):
            return False
        return set_back(self._catalog.spec(schedule.job), schedule, clock_step.noticed_at, clock_step.seconds)
