"""Revises the schedules and the delays after the clock was set back, a piece at a time."""

from sched_protocol.requests import PIECE
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.model import Plan, Setback
from sched_supervisor.core.state.catalog import Catalog
from sched_supervisor.core.state.transitions import Runs
from sched_supervisor.core.store import Ledger

from .slots import set_back


class Setbacks:
    """What is stored meanwhile already goes by the new clock, so each revision is told to leave it alone."""

    def __init__(self, ledger: Ledger, catalog: Catalog, runs: Runs, clock: Clock) -> None:
        self._ledger, self._catalog, self._runs, self._clock = ledger, catalog, runs, clock
        self.pending = ledger.plans.setbacks()
        self._exempt_plans: dict[int, set[tuple[str, str]]] = {}
        self._exempt_runs: dict[int, set[int]] = {}

    @property
    def are_revising_plans(self) -> bool:
        return any(setback.plans_after is not None for setback in self.pending)

    def begin(self, seconds: float) -> None:
        number = self.pending[-1].number + 1 if self.pending else 1
        setback = Setback(number, seconds, self._clock.wall, self._ledger.runs.last_id + 1, ("", ""))
        self._ledger.plans.save_setback(setback)
        self.pending.append(setback)

    def step(self) -> None:
        """The schedules go first, as no slot fires until they are done."""
        setback = next((each for each in self.pending if each.plans_after is not None), self.pending[0])
        if setback.plans_after is not None:
            plans = self._ledger.plans.page(None, setback.plans_after, PIECE)
            self._ledger.plans.advance([plan for plan in plans if self._revise(setback, plan)])
            setback.plans_after = (plans[-1].job, plans[-1].name) if len(plans) == PIECE else None
        if setback.plans_after is None:
            exempt = self._exempt_runs.get(setback.number, ())
            setback.runs_below = self._ledger.runs.shift_delays(-setback.seconds, setback.runs_below, exempt)
            self._runs.find_next_due()
        self._ledger.plans.save_setback(setback)
        if setback.is_done:
            self.pending.remove(setback)
            self._exempt_plans.pop(setback.number, None)
            self._exempt_runs.pop(setback.number, None)

    def revise_now(self, plan: Plan) -> None:
        """Bring a stored schedule up to date out of turn, as it is about to be changed."""
        for setback in self.pending:
            if self._is_ahead_of(setback, plan) and self._revise(setback, plan):
                self._ledger.plans.advance([plan])
        self.exempt_plan(plan)

    def exempt_plan(self, plan: Plan) -> None:
        for setback in self.pending:
            self._exempt_plans.setdefault(setback.number, set()).add((plan.job, plan.name))

    def exempt_runs(self, ids: list[int]) -> None:
        for setback in self.pending:
            self._exempt_runs.setdefault(setback.number, set()).update(ids)

    def _is_ahead_of(self, setback: Setback, plan: Plan) -> bool:
        return setback.plans_after is not None and (plan.job, plan.name) > setback.plans_after

    def _revise(self, setback: Setback, plan: Plan) -> bool:
        if (plan.job, plan.name) in self._exempt_plans.get(setback.number, ()):
            return False
        return set_back(self._catalog.spec(plan.job), plan, setback.noticed_at, setback.seconds)
