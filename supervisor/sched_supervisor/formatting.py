"""These functions write numbers and times, in the same way for the commands and the dashboard."""

import time
from datetime import datetime

from sched_protocol.durations import DAY, HOUR, MINUTE, format_duration
from sched_protocol.limits import MIB
from sched_protocol.records import RunInfo

WITH_ZONE = "%Y-%m-%d %H:%M:%S %Z"
PAST_TENSE = {"cancel": "Cancelled", "retry": "Retried", "delete": "Deleted"}
_GIB = 1024 * MIB


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def compact(value: float) -> str:
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def size(count: int) -> str:
    return f"{count / _GIB:.1f}GB" if count >= _GIB else f"{count / MIB:.0f}MB"


def duration(seconds: float) -> str:
    """A duration in at most two units, or three digits."""
    for length, step in (DAY, HOUR), (HOUR, MINUTE), (MINUTE, 1):
        if seconds >= length:
            return format_duration(seconds // step * step)
    return format_duration(float(f"{max(seconds, 0):.{3 if seconds >= 0.01 else 2}g}"))


def between(start: datetime, end: datetime | None) -> float:
    """The seconds from `start` to `end`, or to now if there is no end yet."""
    return max((end.timestamp() if end else time.time()) - start.timestamp(), 0.0)


def relative(when: datetime | None) -> str:
    if when is None:
        return ""
    ahead = when.timestamp() - time.time()
    if abs(ahead) < 1:
        return "now" if ahead > 0 else "just now"
    step = next((step for step in (HOUR, MINUTE) if abs(ahead) >= step * 5), 1)
    length = duration(abs(ahead) // step * step)
    return f"in {length}" if ahead > 0 else f"{length} ago"


def awaited(run: RunInfo) -> str | None:
    """What a workflow waits for, and for how long."""
    if not run.wakes_at:
        return run.waits_for
    return f"{run.waits_for}, until {local(run.wakes_at)} ({relative(run.wakes_at)})"


def local(when: datetime | float | None, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    """The time in this process's zone, or no text for None."""
    instant = when.timestamp() if isinstance(when, datetime) else when
    return "" if instant is None else time.strftime(form, time.localtime(instant))
