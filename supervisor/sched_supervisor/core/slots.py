"""Which of a schedule's due slots get a run, and why the others do not."""

from typing import NamedTuple

from sched_protocol.jobs import JobSpec
from sched_protocol.schedules import Schedule

from .model import Plan

CATCH_UP_SLOTS = 1000
_LATE = 10.0
"""A slot that is noticed later than this was missed."""
_JITTER = 0.1
"""Several slots that fall due within this are all on time."""


class Missed(NamedTuple):
    first: float
    last: float
    count: int
    reason: str


class Due(NamedTuple):
    slots: list[float]
    next_at: float | None
    missed: Missed | None = None
    catching_up: bool = False


def due_slots(spec: JobSpec, plan: Plan, rule: Schedule, first: float, now: float, awake_since: float) -> Due:
    """Apply the job's `missed` policy to the slots from `first` up to now."""
    on_time_from = min(max(now - _LATE, awake_since, plan.resumed_at), now - spec.slot_window)
    slots, following = [first], rule.next_slot(first, plan.anchor)
    if first >= on_time_from and (following is None or following > now or now - first <= _JITTER):
        while following is not None and following <= now:
            slots.append(following)
            following = rule.next_slot(following, plan.anchor)
        return Due(slots, following)

    keep = CATCH_UP_SLOTS if spec.missed == "all" else 1
    span = rule.span(first, now, plan.anchor, keep + 1)
    latest = span.latest or [first]
    slots = latest[-keep:]
    if spec.missed == "skip" and slots[-1] < on_time_from:
        slots = []
    missed = None
    if len(latest) > len(slots):
        reason = f'{_cause(plan, first, awake_since)} (missed="{spec.missed}")'
        missed = Missed(first, latest[-len(slots) - 1], max(span.count - len(slots), 1), reason)
    return Due(slots, rule.next_slot(now, plan.anchor), missed, catching_up=spec.missed == "all")


def _cause(plan: Plan, first: float, awake_since: float) -> str:
    if first < plan.resumed_at:
        return "missed while paused"
    if first < awake_since:
        return "missed while the supervisor was down"
    return "missed while the machine slept, the clock leapt or the supervisor stalled"
