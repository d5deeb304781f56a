"""Which of a schedule's due slots get a run, why the others do not, and what a step of the clock does."""

from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from sched_protocol.durations import HOUR, MINUTE
from sched_protocol.jobs import JobSpec
from sched_protocol.schedules import Cron, Every, Once, Schedule
from sched_supervisor.core.model import Plan

CATCH_UP_SLOTS = 1000
_LATE = 10.0
"""A slot that is noticed later than this was missed."""
_JITTER = 0.1
"""Several slots that fall due within this are all on time."""
_WILDCARD_SETBACK = MINUTE
_FIXED_SETBACK = 25 * HOUR
"""After a step back of more than this, a schedule follows the new clock, even through slots it has fired."""


class Missed(NamedTuple):
    first: float
    last: float
    slots: int
    reason: str


class Due(NamedTuple):
    slots: list[float]
    next_at: float | None
    missed: Missed | None = None
    catching_up: bool = False


class Reckoner:
    """Works out what is due at one instant. Calendar schedules that are alike share the answer."""

    def __init__(self, now: float, awake_since: float) -> None:
        self._now, self._awake_since = now, awake_since
        self._known: dict[Hashable, Due] = {}

    def due(self, spec: JobSpec, plan: Plan, first: float) -> Due:
        """Apply the job's `missed` policy to the slots from `first` on. ValueError: the rule is bad."""
        anchor = None if isinstance(plan.rule, Cron) else plan.anchor
        case = plan.rule, anchor, first, plan.resumed_at, spec.missed, spec.slot_window
        if (due := self._known.get(case)) is None:
            due = self._known[case] = _due_slots(spec, plan, first, self._now, self._awake_since)
        return due


def _due_slots(spec: JobSpec, plan: Plan, first: float, now: float, awake_since: float) -> Due:
    rule = _rule_of(plan)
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


def missed_until(plan: Plan, now: float, reason: str) -> Missed | None:
    """All the slots that are overdue."""
    if plan.next_at is not None and plan.next_at <= now:
        with suppress(ValueError):
            until = plan.next_at if counts_from_finish(plan.rule) else now
            span = _rule_of(plan).span(plan.next_at, until, plan.anchor, 1)
            return Missed(plan.next_at, span.latest[-1], span.count, reason)
    return None


def counts_from_finish(rule: Schedule | None) -> bool:
    """Such a schedule has one slot at a time: the next is named when its run ends."""
    return isinstance(rule, Every) and rule.after_finish


def follows_rule(plan: Plan, rule: Schedule) -> bool:
    """False too if the rule reads the same, but the local zone or its clock changes are no longer those."""
    if plan.rule != rule:
        return False
    slot = plan.next_at
    return slot is None or not isinstance(rule, Cron) or rule.next_slot(slot - 1, plan.anchor) == slot


def set_back(spec: JobSpec, plan: Plan, now: float, seconds: float) -> bool:
    """Intervals keep their pace. Calendar schedules repeat no slot, unless they would fall silent.

    Returns whether the plan was touched.
    """
    overdue = plan.next_at is not None and plan.next_at <= now + seconds
    if plan.seen_at <= now and (overdue or not isinstance(plan.rule, Every)):
        return False  # it has done nothing in the time that is taken back
    plan.seen_at, plan.resumed_at = now, plan.resumed_at - seconds
    if plan.next_at is not None:
        with suppress(ValueError):  # a bad rule is reported when it falls due
            rule = _rule_of(plan)
            if isinstance(rule, Every):
                plan.anchor -= seconds
                plan.next_at = rule.next_slot(plan.next_at - seconds - rule.interval / 2, plan.anchor)
            elif isinstance(rule, Cron):
                plan.next_at = _next_after_setback(rule, plan, plan.next_at, now - spec.slot_window, seconds)
    return True


def _next_after_setback(rule: Cron, plan: Plan, expected: float, now: float, seconds: float) -> float:
    first = rule.next_slot(now, plan.anchor)
    if first is None or first >= expected:
        return expected
    if rule.follows_wall_clock:
        would_fall_silent = seconds > _WILDCARD_SETBACK and rule.next_slot(first, plan.anchor) != expected
    else:
        would_fall_silent = seconds > _FIXED_SETBACK
    never_fired = rule.next_slot(plan.anchor, plan.anchor) == expected
    if not (would_fall_silent or never_fired):
        return expected
    plan.anchor = min(plan.anchor, now)  # the slots from here on will count as fired
    return first


def _rule_of(plan: Plan) -> Schedule:
    if plan.rule is None:
        raise ValueError("its stored rule cannot be read")
    if isinstance(plan.rule, Every):
        plan.rule.validate()  # the others raise as they are used
    return plan.rule


def _cause(plan: Plan, first: float, awake_since: float) -> str:
    if isinstance(plan.rule, Once) and first < plan.anchor:
        return "its time had passed when the schedule was added"
    if first < plan.resumed_at:
        return "missed while paused"
    if first < awake_since:
        return "missed while the supervisor was down"
    return "missed while the machine slept, the clock leapt or the supervisor stalled"
