"""These rules say which due slots get a run, why the others do not, and what a clock step does."""

from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from sched_protocol.jobs import JobSpec, Missed
from sched_protocol.records import Reason
from sched_protocol.schedules import Schedule
from sched_supervisor.core.model import ScheduleState

CATCH_UP_SLOTS = 1000
_LATE = 10.0
"""A slot that is noticed later than this was missed."""
_JITTER = 0.1
"""Several slots that fall due within this are all on time."""
_ERRORS: dict[Reason, str] = {
    "missed_while_down": 'missed while the supervisor was down (missed="{}")',
    "missed_while_paused": 'missed while paused (missed="{}")',
    "missed_while_stalled": (
        'missed while the machine slept, the clock leapt or the supervisor stalled (missed="{}")'
    ),
    "added_too_late": 'its time had passed when the schedule was added (missed="{}")',
    "overlap": "{}",
    "arguments_do_not_fit": "{}",
    "schedule_edited": "the schedule was edited before it could fire",
    "schedule_removed": "the schedule was removed before it could fire",
    "schedule_broken": "the schedule has stopped: {}",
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
    """The cache works out what is due at one instant. Calendar schedules that are alike share the answer."""

    def __init__(self, now: float, awake_since: float) -> None:
        self._now = now
        self._awake_since = awake_since
        self._known: dict[Hashable, DueSlots] = {}

    def due(self, spec: JobSpec, schedule: ScheduleState, first: float) -> DueSlots:
        """Apply the job's `missed` policy to the slots from `first` on. ValueError: the rule is bad."""
        rule = _rule_of(schedule)
        anchor = schedule.anchor if rule.counts_real_time or first < schedule.anchor else None
        case = rule, anchor, first, schedule.resumed_at, spec.missed, spec.slot_window
        if (due := self._known.get(case)) is None:
            due = self._known[case] = self._work_out(spec, schedule, first)
        return due

    def _work_out(self, spec: JobSpec, schedule: ScheduleState, first: float) -> DueSlots:
        now = self._now
        rule = _rule_of(schedule)
        on_time_from = min(max(now - _LATE, self._awake_since, schedule.resumed_at), now - spec.slot_window)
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
            count = max(span.count - len(slots), 1)
            reason = _reason(schedule, first, self._awake_since)
            missed = MissedSlots(first, latest[-len(slots) - 1], count, reason, spec.missed)
        return DueSlots(slots, rule.next_slot(now, schedule.anchor), missed, catching_up=spec.missed == "all")


def missed_until(schedule: ScheduleState, now: float, reason: Reason, policy: Missed) -> MissedSlots | None:
    """All the slots that are overdue."""
    if schedule.next_at is not None and schedule.next_at <= now:
        with suppress(ValueError):
            rule = _rule_of(schedule)
            until = schedule.next_at if rule.counts_from_finish else now
            span = rule.span(schedule.next_at, until, schedule.anchor, 1)
            return MissedSlots(schedule.next_at, span.latest[-1], span.count, reason, policy)
    return None


def follows_rule(schedule: ScheduleState, rule: Schedule) -> bool:
    """False too if the rule reads the same, but the local zone or its clock changes are no longer those."""
    slot = schedule.next_at
    return schedule.rule == rule and (slot is None or rule.has_slot(slot, schedule.anchor))


def carried_over(schedule: ScheduleState, rule: Schedule, now: float) -> float | None:
    """The next slot of a schedule that only gains a zone, and so keeps its place in time."""
    with suppress(ValueError):  # The local zone may be unknown.
        if schedule.next_at is not None:
            return rule.carried_over(schedule.rule, schedule.next_at, now)
    return None


def set_back(spec: JobSpec, schedule: ScheduleState, now: float, seconds: float) -> bool:
    """Revise a schedule after the clock was set back. Returns whether it was touched."""
    overdue = schedule.next_at is not None and schedule.next_at <= now + seconds
    counts_real_time = schedule.rule is not None and schedule.rule.counts_real_time
    if schedule.seen_at <= now and (overdue or not counts_real_time):
        return False  # It has done nothing in the time that is taken back.
    schedule.seen_at = now
    schedule.resumed_at -= seconds
    if schedule.next_at is not None:
        with suppress(ValueError):  # A bad rule is reported when it falls due.
            schedule.next_at, schedule.anchor = _rule_of(schedule).set_back(
                schedule.next_at, schedule.anchor, now - spec.slot_window, seconds
            )
    return True


def _rule_of(schedule: ScheduleState) -> Schedule:
    if schedule.rule is None:
        raise ValueError("its stored rule cannot be read")
    return schedule.rule


def _reason(schedule: ScheduleState, first: float, awake_since: float) -> Reason:
    if first < schedule.anchor and not _rule_of(schedule).counts_real_time:
        return "added_too_late"
    if first < schedule.resumed_at:
        return "missed_while_paused"
    return "missed_while_down" if first < awake_since else "missed_while_stalled"
