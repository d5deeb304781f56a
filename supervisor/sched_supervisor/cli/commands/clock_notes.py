"""The zone of a schedule, and what a change of its clocks does, in words."""

from datetime import UTC, datetime

from msgspec.structs import replace

from sched_protocol.schedules import Cron, Schedule
from sched_protocol.schedules.zones import ClockChange


def with_zone(rule: Schedule, supervisor_zone: str | None) -> Schedule:
    """A rule that names no zone has the supervisor's, which need not be this process's."""
    return replace(rule, tz=supervisor_zone) if isinstance(rule, Cron) and rule.tz is None else rule


def effect(rule: Schedule, change: ClockChange) -> str:
    said = str(change).capitalize()
    if not isinstance(rule, Cron):
        return f"{said}. This schedule counts real time, so its time of day shifts."
    # In UTC, instants are the readings of a clock that never changes.
    first, end = sorted((change.at + change.before, change.at + change.after))
    reading = Cron(rule.expr, "UTC").next_slot(first - 1, 0)
    if reading is None or reading >= end:
        return f"{said}. No slot falls in that time."
    slot, forward = _time_of_day(reading), change.after > change.before
    if rule.follows_wall_clock:
        fate = "does not fire in the skipped time" if forward else "fires on both passes of the repeated time"
        return f"{said}. The schedule follows the clock, so it {fate}."
    if forward:
        return f"{said}. There is no {slot} that day, so it fires once, at {_time_of_day(end)}."
    return f"{said}. {slot} comes twice that day, and it fires once, on the first pass."


def _time_of_day(reading: float) -> str:
    return f"{datetime.fromtimestamp(reading, UTC):%H:%M:%S}".removesuffix(":00")
