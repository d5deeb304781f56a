"""These lines say which days a schedule's calendar leaves out, and why."""

from itertools import islice

from sched_protocol.schedules import Calendar, Schedule
from sched_protocol.schedules.calendars import LeftOut

_SHOWN = 20


def left_out_lines(name: str, rule: Schedule, after: float, until: float, anchor: float) -> list[str]:
    if not isinstance(rule, Calendar):
        return []
    try:
        days = list(islice(rule.left_out(after, until, anchor), _SHOWN + 1))
    except ValueError as error:  # Only the supervisor needs to know the holidays, so this machine may not.
        lines = [f"The days cannot be listed here: {error}"]
    else:
        lines = [*map(_line, days[:_SHOWN]), *(f"And more, from {each.day} on." for each in days[_SHOWN:])]
    return [f"{name}: {line}" if name else line for line in lines]


def _line(left_out: LeftOut) -> str:
    moved = f"; moved to {left_out.moved_to:%a %Y-%m-%d}" if left_out.moved_to else ""
    return f"{left_out.day:%a %Y-%m-%d}  {left_out.reason}{moved}"
