"""These functions write numbers, times and states in the same way for the commands and the dashboard."""

import time
from contextvars import ContextVar
from datetime import UTC, datetime, tzinfo

from sched_protocol.durations import DAY, HOUR, MINUTE, format_duration
from sched_protocol.limits import MIB
from sched_protocol.records import RunInfo
from sched_protocol.schedules import zones
from sched_protocol.schedules.posix_zones import PREFIX

WITH_ZONE = "%Y-%m-%d %H:%M:%S %Z"
PAST_TENSE = {"cancel": "Cancelled", "retry": "Retried", "delete": "Deleted"}
CHANGE_RULES = {
    "cancel": "only a queued or running run can be cancelled",
    "retry": "only a failed or cancelled run can be retried",
    "delete": "a running run must be cancelled first, and a step stays while its workflow may need it",
}
_GIB = 1024 * MIB

reader_zone: ContextVar[tzinfo | None] = ContextVar("reader_zone", default=None)
"""The dashboard sets it for each request."""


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
    step = MINUTE if abs(ahead) >= 5 * MINUTE else 1
    length = duration(abs(ahead) // step * step)
    return f"in {length}" if ahead > 0 else f"{length} ago"


def awaited(run: RunInfo) -> str | None:
    """What a workflow waits for, and for how long."""
    if not run.wakes_at:
        return run.waits_for
    return f"{run.waits_for}, until {local(run.wakes_at)} ({relative(run.wakes_at)})"


def shown_state(run: RunInfo) -> str:
    """This is the run's state, or the more exact word "stopping" or "missed"."""
    if run.is_stopping:
        return "stopping"
    return "missed" if (run.reason or "").startswith("missed_") else run.state


def zone() -> tzinfo:
    """Times are written in the reader's zone during a request to the dashboard, and else in the process's."""
    try:
        return reader_zone.get() or zones.zone(None)
    except ValueError:  # The process's zone has no name, but the C library still knows its offset.
        return datetime.now().astimezone().tzinfo or UTC


def local(when: datetime | float | None, form: str = "%Y-%m-%d %H:%M:%S", tz: tzinfo | None = None) -> str:
    """The time in `tz` or `zone()`, or no text for None. `%Z` is the zone's full name."""
    if when is None:
        return ""
    moment = datetime.fromtimestamp(when.timestamp() if isinstance(when, datetime) else when, tz or zone())
    return moment.strftime(form.replace("%Z", _zone_label(moment)) if "%Z" in form else form)


def _zone_label(moment: datetime) -> str:
    """Several zones are called CST. In an hour that comes twice, the offset tells which one is meant."""
    name: str = getattr(moment.tzinfo, "key", None) or ""
    offset = "UTC{}{}{}:{}{}".format(*f"{moment:%z}")
    if name.removeprefix("Etc/") == "UTC":
        return "UTC"
    if not name or name.startswith(("local", PREFIX)):
        return f"{moment:%Z} ({offset})"
    comes_twice = moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset()
    return f"{name} ({offset})" if comes_twice else name
