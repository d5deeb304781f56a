"""These functions make the waits that a workflow asks for."""

from datetime import datetime

from sched_jobs import checks
from sched_protocol.durations import Duration, format_duration, seconds
from sched_protocol.workflows import FanOut, RunEnded, Wait

from .log import Log

_SMALL_FAN_OUT = 8
"""Up to so many parts, each wakes the workflow as soon as it is the awaited one."""
_LEAST_LINGER = 0.05
_LINGER_A_PART = 50e-6
"""This is a few times what a part costs in a replay."""
_LINGER_GROWTH = 1.25
"""So the wake-ups grow with the logarithm of a fan-out's time, and none is late by over a quarter of that."""


def sleep_times(length: Duration | datetime) -> tuple[float | None, float | None]:
    """Either its seconds or its end."""
    if isinstance(length, datetime):
        return None, checks.instant(length, "the end of the sleep")
    return seconds(length, "the sleep"), None


def timeout_seconds(timeout: Duration | None) -> float | None:
    return None if timeout is None else seconds(timeout, "timeout")


def timed_out(wait: Wait) -> TimeoutError:
    return TimeoutError(f"The wait for {wait} has timed out after {format_duration(wait.seconds or 0)}.")


def join_fan_out(wait: Wait, log: Log) -> int | None:
    """A first wait in a fan-out may be for just that part. Later ones linger for the other parts.

    Returns the first run of the fan-out, if the wait is in one.
    """
    parts = log.fan_out_of(wait.runs[0]) if wait.runs[0] > 0 else []
    if len(parts) <= _SMALL_FAN_OUT:
        return None
    if earlier := log.fan_out_waits[parts[0]]:
        ended = [log.ends[part] for part in set(parts) if part in log.ends]
        least = max(_LEAST_LINGER, len(parts) * _LINGER_A_PART)
        linger = min(least * _LINGER_GROWTH ** min(earlier - 1, 200), max(least, _worthwhile(ended, log)))
        wait.fan_out = FanOut(min(parts), max(parts), len(set(parts)) - len(ended), linger)
    return parts[0]


def _worthwhile(ended: list[int], log: Log) -> float:
    """A linger grows only as it brings more parts, since they may be waiting for the workflow after all."""
    if not ended or type(last := log.entries[max(ended)]) is not RunEnded:
        return 0.0
    age = (last.finished_at or 0) - last.enqueued_at
    brought = sum(position >= log.news_from for position in ended) / len(ended)
    return age * min(_LINGER_GROWTH * brought, _LINGER_GROWTH - 1)
