"""A schedule becomes one of Sentry's monitors, which know only whole minutes and five fields of cron."""

import re
from math import ceil
from typing import Any, NamedTuple
from zlib import crc32

from sched_protocol.durations import DAY, HOUR, MINUTE
from sched_protocol.jobs import JobSpec
from sched_protocol.schedules import AtStart, Calendar, Cron, Every, Schedule
from sched_protocol.schedules.calendars.stretches import just_before
from sched_protocol.schedules.cron_rule import pattern_of
from sched_protocol.schedules.cron_rule.syntax import MACROS, MONTH, WEEKDAY, Field

_SLUG_CHARACTERS = 50
_MARGIN_MINUTES = 2
"""Sentry counts from the start of the slot's minute, so with its default of 1 a late second has no margin."""
_USUAL_RUNTIME_MINUTES = 30
_MOST_MINUTES = 28 * 24 * 60
"""These two are Sentry's default for a run's length, and its limit for that and for the margin."""
_NO_ZONE = "the supervisor's time zone has no name. Set TZ, or give the schedule a tz"
_NEVER = {"type": "interval", "value": 100, "unit": "year"}


class Monitor(NamedTuple):
    slug: str
    config: dict[str, Any]
    is_heartbeat: bool
    """Whether it is told only of the ends of runs, and at most once a minute."""
    calendar: Calendar | None = None
    """The rule, if it has days off or an end, of which Sentry cannot be told."""
    settings: dict[str, Any] | None = None
    """The user's, which replace ours."""

    def config_at(self, slot: float, now: float) -> dict[str, Any]:
        """With a calendar, each check-in of a slot's run tells Sentry how long to wait for the next."""
        wait: dict[str, Any] = {}
        if rule := self.calendar:
            anchor = now if rule.counts_from_finish else slot
            if self.is_heartbeat and not rule.counts_from_finish:
                now = just_before((now // MINUTE + 1) * MINUTE)  # The rest of this minute's runs say nothing.
            following = rule.next_slot(max(slot, now), anchor)
            # In another zone, Sentry's days and hours would follow the clock changes.
            wait = {
                "schedule": _NEVER if following is None else _interval(following - slot),
                "timezone": "UTC",
            }
        return self.config | wait | (self.settings or {})


def monitor_for(spec: JobSpec, schedule: str, rule: Schedule) -> Monitor | None:
    """None if the rule does not recur. Raises ValueError if Sentry cannot be told when it does."""
    config: dict[str, Any] = {}
    if runtime := _longest_run(spec):
        config["max_runtime"] = runtime
    delay = ceil(rule.longest_delay / MINUTE)
    calendar = _calendar_of(rule)
    rule = rule.rule if isinstance(rule, Calendar) else rule
    if isinstance(rule, Cron):
        if rule.tz is None:
            raise ValueError(_NO_ZONE)
        config |= {"schedule": {"type": "crontab", "value": _crontab(rule.expr)}, "timezone": rule.tz}
        is_heartbeat = len(pattern_of(rule.expr).seconds) > 1
    elif isinstance(rule, Every) and not isinstance(rule, AtStart):
        config["schedule"] = _interval(rule.interval)
        is_heartbeat = rule.interval < MINUTE or rule.after_finish
        if rule.after_finish:  # From one end to the next is the interval and a run.
            delay += runtime or _USUAL_RUNTIME_MINUTES
    else:
        return None
    config["checkin_margin"] = min(_MARGIN_MINUTES + delay, _MOST_MINUTES)
    return Monitor(
        _slug(f"{spec.name}.{schedule}" if schedule else spec.name), config, is_heartbeat, calendar
    )


def _calendar_of(rule: Schedule) -> Calendar | None:
    if not isinstance(rule, Calendar) or (rule.skip is None and rule.end is None):
        return None
    if rule.skip and rule.tz is None:
        raise ValueError(_NO_ZONE)
    if rule.shift and rule.counts_real_time:
        raise ValueError("a worker cannot tell where its interval's slots are shifted to. Give it a start")
    if cause := rule.why_unknown():
        raise ValueError(cause)
    return rule


def _slug(name: str) -> str:
    """Sentry would drop characters and cut the end off. A checksum keeps such names apart."""
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower())
    if len(slug) <= _SLUG_CHARACTERS and re.fullmatch(r"[a-z][a-z0-9_]*([.-][a-z0-9_]+)*", name):
        return slug
    checksum = f"{crc32(name.encode()):08x}"
    return f"{slug[len(checksum) + 1 - _SLUG_CHARACTERS :].strip('-_') or 'job'}-{checksum}"


def _longest_run(spec: JobSpec) -> int | None:
    """In minutes, with all of its attempts and the waits between them."""
    if spec.is_workflow:  # Its timeout does not bound its waits.
        return _MOST_MINUTES
    if not spec.timeout:
        return None
    retry = spec.retry
    longest_wait = min(retry.backoff * 2.0 ** min(retry.attempts - 2, 64), retry.max_backoff)
    seconds = retry.attempts * (spec.timeout + spec.stop_grace) + (retry.attempts - 1) * longest_wait
    return min(ceil(seconds / MINUTE) + _MARGIN_MINUTES, _MOST_MINUTES)


def _interval(seconds: float) -> dict[str, Any]:
    """It is rounded up, so that Sentry never expects a run too soon."""
    unit, length = next(
        (each for each in (("day", DAY), ("hour", HOUR)) if seconds % each[1] == 0), ("minute", MINUTE)
    )
    return {"type": "interval", "value": ceil(seconds / length), "unit": unit}


def _crontab(expr: str) -> str:
    """Sentry has Debian's rules too, but no seconds, no full names, and "5L" for the last Friday."""
    text = expr.strip().lower().replace("?", "*")
    minute, hour, day, month, weekday = MACROS.get(text, text).split()[-5:]
    if re.search(r"l-|[0-9]w", day):
        raise ValueError(f"its cron expressions have no day such as {day.upper()}")
    weekday = _in_numbers(re.sub(r"\bl(\w+)|(\w+)l\b", r"\1\2L", weekday), WEEKDAY)
    weekday = re.sub(r"([1-6])-0+\b", r"\1-7", weekday)  # Sunday also ends the week.
    return " ".join([minute, hour, day.upper(), _in_numbers(month, MONTH), weekday])


def _in_numbers(text: str, field: Field) -> str:
    return re.sub("[a-z]+", lambda name: str(field.number(name[0])), text)
