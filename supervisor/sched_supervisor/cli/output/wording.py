"""These functions describe times and records in a few words."""

import time
from collections.abc import Sequence
from datetime import datetime

from sched_protocol.records import AttemptInfo, Progress, RunInfo
from sched_protocol.text import plural
from sched_supervisor.formatting import WITH_ZONE, awaited, between, duration, local, relative


def in_full(when: datetime | None) -> str | None:
    return None if when is None else f"{local(when, WITH_ZONE)} ({relative(when)})"


def requested_at(run: RunInfo) -> datetime:
    return run.scheduled_for or run.enqueued_at


def took(span: RunInfo | AttemptInfo) -> str | None:
    """How long it ran or, if it has not ended, has run so far."""
    is_running = span.state == "running" if isinstance(span, RunInfo) else span.ending is None
    if span.started_at and (is_running or span.finished_at):
        return duration(between(span.started_at, None if is_running else span.finished_at))
    return None


def first_few(items: Sequence[object], limit: int) -> str:
    return ", ".join(map(str, items[:limit])) + (", ..." if len(items) > limit else "")


def progress(report: Progress | None) -> str | None:
    if report is None:
        return None
    amount = "/".join(f"{number:,.10g}" for number in (report.done, report.total) if number is not None)
    return f"{amount} {report.message or ''}".strip()


def remark(run: RunInfo) -> str | None:
    """What a listing shows about a run beside its state."""
    if run.state == "running":
        return progress(run.progress)
    parts = [run.error.partition("\n")[0]] if run.error else []
    if run.waits_for:
        parts.insert(0, f"waits for {awaited(run)}")
    elif run.state == "queued" and run.due_at.timestamp() > time.time():
        parts.insert(0, f"due {relative(run.due_at)}")
    if run.slots > 1:
        parts.insert(0, f"{run.slots:,} slots, to {local(run.last_slot)}")
    return "; ".join(parts)


def outcome(run: RunInfo) -> str:
    """Its state, with what it has cost and its remark."""
    attempts = plural(run.attempts, "attempt") if run.attempts > 1 else None
    costs = ", ".join(filter(None, [took(run), attempts]))
    return ": ".join(filter(None, [f"{run.state} ({costs})" if costs else run.state, remark(run)]))
