"""These functions describe times and records in a few words."""

import time
from collections.abc import Callable, Sequence
from datetime import datetime

import click

from sched_protocol.records import AttemptInfo, Problem, Progress, RunInfo
from sched_protocol.text import plural
from sched_supervisor.formatting import WITH_ZONE, awaited, between, duration, local, relative, shown_state
from sched_supervisor.outlook import Outlook

FROM_STORE = "sched.from_store"
"""A command that reads the store, in place of a supervisor, sets this key of its context."""
_OVERDUE_SECONDS = 2.0


def is_from_store() -> bool:
    """If so, nothing is known of the runs that are stored as running."""
    return bool(click.get_current_context().meta.get(FROM_STORE))


def zone_name() -> str:
    return local(time.time(), "%Z")


def in_zone(when: datetime | float | None) -> str:
    """A time below a heading that has `zone_name()`. It names its zone only in an hour that comes twice."""
    return local(when, WITH_ZONE).removesuffix(f" {zone_name()}")


def in_full(when: datetime | None) -> str | None:
    return None if when is None else f"{local(when, WITH_ZONE)} ({relative(when)})"


def requested_at(run: RunInfo) -> datetime:
    return run.scheduled_for or run.enqueued_at


def took(span: RunInfo | AttemptInfo) -> str | None:
    """How long it ran or, if it has not ended, has run so far."""
    is_running = span.state == "running" if isinstance(span, RunInfo) else span.ending is None
    if is_running and is_from_store():
        return None
    if span.started_at and (is_running or span.finished_at):
        return duration(between(span.started_at, None if is_running else span.finished_at))
    return None


def first_few(items: Sequence[object], limit: int = 5) -> str:
    return ", ".join(map(str, items[:limit])) + (", ..." if len(items) > limit else "")


def progress(report: Progress | None) -> str | None:
    if report is None:
        return None
    done, total = (number if number is None else f"{number:,.10g}" for number in (report.done, report.total))
    if total:
        return f"{done or '?'}/{total} {report.message or ''}".strip()
    return ", ".join(filter(None, [done and f"{done} done", report.message]))


def remark(run: RunInfo) -> str | None:
    """What a listing shows about a run beside its state."""
    if run.state == "running":
        return "; ".join(
            filter(None, ["as last stored" if is_from_store() else None, progress(run.progress)])
        )
    parts = [run.error.partition("\n")[0]] if run.error else []
    if run.waits_for:
        parts.insert(0, f"waits for {awaited(run)}")
    elif run.state == "queued" and run.due_at.timestamp() > time.time():
        parts.insert(0, f"due {relative(run.due_at)}")
    if run.slots > 1:
        parts.insert(0, f"{run.slots:,} slots, to {in_zone(run.last_slot)}")
    return "; ".join(parts)


def outcome(run: RunInfo) -> str:
    """Its state, with what it has cost and its remark."""
    attempts = plural(run.attempts, "attempt") if run.attempts > 1 else None
    costs = ", ".join(filter(None, [took(run), attempts]))
    state = shown_state(run)
    return ": ".join(filter(None, [f"{state} ({costs})" if costs else state, remark(run)]))


def coming(outlook: Outlook, form: Callable[[datetime | None], str] = relative) -> str:
    """The next slot, with what stands against its getting a run then. A pause leaves no text."""
    if outlook.state == "held":
        return "held"
    slot = outlook.at
    if slot and between(slot, None) > _OVERDUE_SECONDS:
        return f"overdue ({form(slot)})"
    return f"skipping ({form(slot)})" if slot and outlook.state == "skipping" else form(slot)


def problem_lines(problem: Problem) -> list[str]:
    """Its text has the count and the cause, but only lengths of time."""
    since = f"Since {in_full(problem.since)}." if problem.since else ""
    run = f"`sched show {problem.run}` has the run." if problem.run else ""
    first, *rest = problem.text.split("\n")
    return [first, *(f"  {line}" for line in filter(None, [*rest, " ".join(filter(None, [since, run]))]))]
