"""These rules say which due slots get a run, why the others do not, and what a clock step does."""

from collections.abc import Hashable
from contextlib import suppress
from math import inf
from random import Random
from typing import NamedTuple

from sched_protocol.durations import YEAR
from sched_protocol.jobs import JobSpec, Missed
from sched_protocol.records import Reason
from sched_protocol.schedules import Calendar, Schedule
from sched_supervisor.core.model import ScheduleState

CATCH_UP_SLOTS = 1000
_LATE = 10.0
"""A slot that is noticed later than this was missed."""
_TOGETHER = 0.1
"""Several slots that fall due within this are all on time."""
_MOST_COUNTED = 10 * YEAR
"""Days off are counted one by one, so a turn stops firing once it has counted through this much time."""
_LEAST_DELAY = 1e-5
"""A float of the present time can tell this from no delay."""
_ERRORS: dict[Reason, str] = {
    "missed_while_down": 'missed while the supervisor was down (missed="{}")',
    "missed_while_paused": 'missed while paused (missed="{}")',
    "missed_while_stalled": (
        'missed while the machine slept, the clock leapt or the supervisor stalled (missed="{}")'
    ),
    "missed_without_holidays": 'missed while the supervisor could not look up the holidays (missed="{}")',
    "added_too_late": 'its time had passed when the schedule was added (missed="{}")',
    "overlap": "{}",
    "arguments_do_not_fit": "{}",
    "schedule_edited": "the schedule was edited before it could fire",
    "schedule_removed": "the schedule was removed before it could fire",
    "schedule_broken": "the schedule has stopped: {}",
    "left_out": "its calendar has since left it out: {}",
}


class MissedSlots(NamedTuple):
    first: float
    last: float
    slots: int
    reason: Reason
    detail: str = ""

    @property
    def error(self) -> str:
        return _ERRORS[self.reason].format(self.detail)


class DueSlots(NamedTuple):
    slots: list[float]
    next_at: float | None
    missed: MissedSlots | None = None
    catching_up: bool = False


class DueSlotsCache:
    """The cache works out what is due at one instant. Schedules that are alike share the answer."""

    def __init__(self, now: float, awake_since: float) -> None:
        self._now = now
        self._awake_since = awake_since
        self._known: dict[Hashable, DueSlots] = {}
        self._counted = 0.0

    @property
    def is_spent(self) -> bool:
        return self._counted > _MOST_COUNTED

    def due(self, spec: JobSpec, schedule: ScheduleState, first: float) -> DueSlots:
        """Apply the job's `missed` policy to the slots from `first` on. ValueError: the rule is bad."""
        rule = rule_of(schedule)
        anchor = schedule.anchor if rule.counts_real_time or first < schedule.anchor else None
        case = rule, anchor, first, schedule.resumed_at, schedule.stalled, spec.missed, spec.slot_window
        if (due := self._known.get(case)) is None:
            due = self._known[case] = self._work_out(spec, schedule, first)
        return due

    def _work_out(self, spec: JobSpec, schedule: ScheduleState, first: float) -> DueSlots:
        now = self._now
        rule = rule_of(schedule)
        # Since the slot was named, the calendar may have been edited or a new holiday become known.
        if cause := rule.excludes(first):
            left_out = MissedSlots(first, first, 1, "left_out", cause)
            return DueSlots([], rule.next_slot(first, schedule.anchor), left_out)
        if isinstance(rule, Calendar) and rule.skip:
            self._counted += now - first
        on_time_from = min(max(now - _LATE, self._awake_since, schedule.resumed_at), now - spec.slot_window)
        slots = [first]
        following = rule.next_slot(first, schedule.anchor)
        if first >= on_time_from and (following is None or following > now or now - first <= _TOGETHER):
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
            count = max(span.count - len(slots), 1)
            reason = _reason(schedule, first, self._awake_since)
            missed = MissedSlots(first, latest[-len(slots) - 1], count, reason, spec.missed)
        return DueSlots(slots, rule.next_slot(now, schedule.anchor), missed, catching_up=spec.missed == "all")


def delay_of(schedule: ScheduleState, slot: float, following: float | None, jitter: float) -> float:
    """A slot's jitter, which is the same whenever it is asked for, and ends before the following slot."""
    longest = min(jitter, inf if following is None else following - slot)
    return max(Random(f"{schedule.job}\0{schedule.name}\0{slot:.3f}").random() * longest, _LEAST_DELAY)


def provisional(rule: Schedule) -> Schedule:
    """The rule, less the holidays that cannot be looked up. Each slot is checked again before it fires."""
    return rule.without_holidays() if isinstance(rule, Calendar) and rule.why_unknown() else rule


def missed_until(schedule: ScheduleState, now: float, reason: Reason, policy: Missed) -> MissedSlots | None:
    """All the slots that are overdue."""
    if schedule.next_at is not None and schedule.next_at <= now:
        with suppress(ValueError):
            rule = provisional(rule_of(schedule))
            until = schedule.next_at if rule.counts_from_finish else now
            span = rule.span(schedule.next_at, until, schedule.anchor, 1)
            return MissedSlots(schedule.next_at, span.latest[-1], span.count, reason, policy)
    return None


def follows_rule(schedule: ScheduleState, rule: Schedule) -> bool:
    """False too if the rule reads the same, but the local zone or its clock changes are no longer those."""
    slot = schedule.next_at
    return schedule.rule == rule and (slot is None or rule.has_slot(slot, schedule.anchor))


def carried_over(schedule: ScheduleState, rule: Schedule, now: float) -> float | None:
    """The next slot of a schedule that keeps its place, as it only gains a zone or its calendar changes."""
    earlier, slot = schedule.rule, schedule.next_at
    if earlier is None or slot is None:
        return None
    with suppress(ValueError):  # The local zone may be unknown.
        known = provisional(rule)
        if (moved := known.carried_over(provisional(earlier), slot, now)) is not None:
            return moved
        has_same_pace = rule.plain == earlier.plain and rule.counts_real_time == earlier.counts_real_time
        if has_same_pace and (rule != earlier or known.excludes(slot)):
            return slot if slot <= now else known.next_slot(now, schedule.anchor)
    return None


def set_back(spec: JobSpec, schedule: ScheduleState, now: float, seconds: float) -> bool:
    """Revise a schedule after the clock was set back. Returns whether it was touched."""
    overdue = schedule.next_at is not None and schedule.next_at <= now + seconds
    counts_real_time = schedule.rule is not None and schedule.rule.counts_real_time
    if schedule.seen_at <= now and (overdue or not counts_real_time):
        return False  # It has done nothing in the time that is taken back.
    schedule.seen_at = now
    schedule.resumed_at -= seconds
    with suppress(ValueError):  # A bad rule is reported when it falls due.
        rule = provisional(rule_of(schedule))
        step = schedule.anchor, now - spec.slot_window, seconds
        if schedule.next_at is not None:
            schedule.next_at, schedule.anchor = rule.set_back(schedule.next_at, *step)
        elif isinstance(rule, Calendar) and not rule.counts_from_finish:
            schedule.next_at, schedule.anchor = rule.set_back(None, *step)
    return True


def rule_of(schedule: ScheduleState) -> Schedule:
    if schedule.rule is None:
        raise ValueError("its stored rule cannot be read")
    return schedule.rule


def _reason(schedule: ScheduleState, first: float, awake_since: float) -> Reason:
    if first < schedule.anchor and not rule_of(schedule).counts_real_time:
        return "added_too_late"
    if schedule.stalled:
        return "missed_without_holidays"
    if first < schedule.resumed_at:
        return "missed_while_paused"
    return "missed_while_down" if first < awake_since else "missed_while_stalled"
