"""Which of a schedule's due slots get a run, why the others do not, and what a step of the clock does."""

from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from sched_protocol.durations import HOUR, MINUTE
from sched_protocol.jobs import JobSpec
from sched_protocol.schedules import Cron, Every, Once, Schedule
from sched_supervisor.core.model import ScheduleState

CATCH_UP_SLOTS = 1000
_LATE = 10.0
"""A slot that is noticed later than this was missed."""
_JITTER = 0.1
"""Several slots that fall due within this are all on time."""
_WILDCARD_CLOCK_STEP = MINUTE
_FIXED_CLOCK_STEP = 25 * HOUR
"""After a step back of more than this, a schedule follows the new clock, even through slots it has fired."""


class MissedSlots(NamedTuple):
    first: float
    last: float
    slots: int
    reason: str


class DueSlots(NamedTuple):
    slots: list[float]
    next_at: float | None
    missed: MissedSlots | None = None
    catching_up: bool = False


class DueSlotsCache:
    """Works out what is due at one instant. Calendar schedules that are alike share the answer."""

    def __init__(self, now: float, awake_since: float) -> None:
        self._now = now
        self._awake_since = awake_since
        self._known: dict[Hashable, DueSlots] = {}

    def due(self, spec: JobSpec, schedule: ScheduleState, first: float) -> DueSlots:
        """Apply the job's `missed` policy to the slots from `first` on. ValueError: the rule is bad."""
        anchor = None if isinstance(schedule.rule, Cron) else schedule.anchor
        case = schedule.rule, anchor, first, schedule.resumed_at, spec.missed, spec.slot_window
        if (due := self._known.get(case)) is None:
            due = self._known[case] = _due_slots(spec, schedule, first, self._now, self._awake_since)
        return due


def _due_slots(
    spec: JobSpec, schedule: ScheduleState, first: float, now: float, awake_since: float
) -> DueSlots:
    rule = _rule_of(schedule)
    on_time_from = min(max(now - _LATE, awake_since, schedule.resumed_at), now - spec.slot_window)
    slots = [first]
    following = rule.next_slot(first, schedule.anchor)
    if first >= on_time_from and (following is None or following > now or now - first <= _JITTER):
        while following is not None and following <= now:
            slots.append(following)
            following = rule.next_slot(following, schedule.anchor)
        return DueSlots(slots, following)

    keep = CATCH_UP_SLOTS if spec.missed == "all" else 1
    span = rule.span(first, now, schedule.anchor, keep + 1)
    latest = span.latest or [first]
    slots = latest[-keep:]
    if spec.missed == "skip" and slots[-1] < on_time_from:
        slots = []
    missed = None
    if len(latest) > len(slots):
        reason = f'{_cause(schedule, first, awake_since)} (missed="{spec.missed}")'
        missed = MissedSlots(first, latest[-len(slots) - 1], max(span.count - len(slots), 1), reason)
    return DueSlots(slots, rule.next_slot(now, schedule.anchor), missed, catching_up=spec.missed == "all")


def missed_until(schedule: ScheduleState, now: float, reason: str) -> MissedSlots | None:
    """All the slots that are overdue."""
    if schedule.next_at is not None and schedule.next_at <= now:
        with suppress(ValueError):
            until = schedule.next_at if counts_from_finish(schedule.rule) else now
            span = _rule_of(schedule).span(schedule.next_at, until, schedule.anchor, 1)
            return MissedSlots(schedule.next_at, span.latest[-1], span.count, reason)
    return None


def counts_from_finish(rule: Schedule | None) -> bool:
    """Such a schedule has one slot at a time: the next is named when its run ends."""
    return isinstance(rule, Every) and rule.after_finish


def follows_rule(schedule: ScheduleState, rule: Schedule) -> bool:
    """False too if the rule reads the same, but the local zone or its clock changes are no longer those."""
    if schedule.rule != rule:
        return False
    slot = schedule.next_at
    return slot is None or not isinstance(rule, Cron) or rule.next_slot(slot - 1, schedule.anchor) == slot


def set_back(spec: JobSpec, schedule: ScheduleState, now: float, seconds: float) -> bool:
    """Intervals keep their pace. Calendar schedules repeat no slot, unless they would fall silent.

    Returns whether the plan was touched.
    """
    overdue = schedule.next_at is not None and schedule.next_at <= now + seconds
    if schedule.seen_at <= now and (overdue or not isinstance(schedule.rule, Every)):
        return False  # it has done nothing in the time that is taken back
    schedule.seen_at = now
    schedule.resumed_at = schedule.resumed_at - seconds
    if schedule.next_at is not None:
        with suppress(ValueError):  # a bad rule is reported when it falls due
            rule = _rule_of(schedule)
            if isinstance(rule, Every):
                schedule.anchor -= seconds
                schedule.next_at = rule.next_slot(
                    schedule.next_at - seconds - rule.interval / 2, schedule.anchor
                )
            elif isinstance(rule, Cron):
                schedule.next_at = _next_after_clock_step(
                    rule, schedule, schedule.next_at, now - spec.slot_window, seconds
                )
    return True


def _next_after_clock_step(
    rule: Cron, schedule: ScheduleState, expected: float, now: float, seconds: float
) -> float:
    first = rule.next_slot(now, schedule.anchor)
    if first is None or first >= expected:
        return expected
    if rule.follows_wall_clock:
        would_fall_silent = (
            seconds > _WILDCARD_CLOCK_STEP and rule.next_slot(first, schedule.anchor) != expected
        )
    else:
        would_fall_silent = seconds > _FIXED_CLOCK_STEP
    never_fired = rule.next_slot(schedule.anchor, schedule.anchor) == expected
    if not (would_fall_silent or never_fired):
        return expected
    schedule.anchor = min(schedule.anchor, now)  # the slots from here on will count as fired
    return first


def _rule_of(schedule: ScheduleState) -> Schedule:
    if schedule.rule is None:
        raise ValueError("its stored rule cannot be read")
    if isinstance(schedule.rule, Every):
        schedule.rule.validate()  # the others raise as they are used
    return schedule.rule


def _cause(schedule: ScheduleState, first: float, awake_since: float) -> str:
    if isinstance(schedule.rule, Once) and first < schedule.anchor:
        return "its time had passed when the schedule was added"
    if first < schedule.resumed_at:
        return "missed while paused"
    if first < awake_since:
        return "missed while the supervisor was down"
    return "missed while the machine slept, the clock leapt or the supervisor stalled"
