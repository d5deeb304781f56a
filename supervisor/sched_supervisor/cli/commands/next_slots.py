"""`sched next`."""

import re
import time
from collections.abc import Iterator
from datetime import datetime
from heapq import merge, nsmallest
from itertools import islice
from typing import NamedTuple

import click

from sched_protocol.durations import YEAR
from sched_protocol.schedules import Cron, Every, Schedule, parse_schedule
from sched_protocol.schedules.zones import clock_changes, zone
from sched_protocol.text import one_line
from sched_supervisor.cli.options.connection import complete_job, connect
from sched_supervisor.cli.options.types import INSTANT, ZONE, count
from sched_supervisor.cli.output.json import json_option, print_array
from sched_supervisor.cli.output.text import note, say
from sched_supervisor.cli.output.wording import relative

_MEANT_AS_EXPRESSION = r"(?is)(?!\w+\.[a-z_])[\d*@?.-].*|(every|daily|cron|once)\s.*|(\S+\s+){2}.*"
_CHANGES_SHOWN = 4


class Series(NamedTuple):
    name: str
    rule: Schedule
    first: float | None
    anchor: float
    foreseeable: bool = True
    """Whether the slots after the first can be known here."""


class Slot(NamedTuple):
    at: float
    series: Series


@click.command("next")
@click.argument("words", nargs=-1, required=True, metavar="JOB | EXPR", shell_complete=complete_job)
@click.option("--count", "-n", "wanted", type=count(1), default=5, show_default=True, help="How many slots.")
@click.option("--tz", type=ZONE, help="The zone of an expression, or in which to show a job's slots.")
@click.option("--from", "start", type=INSTANT, help="Look ahead from then instead of now.")
@json_option
def next_slots(
    words: tuple[str, ...], wanted: int, tz: str | None, start: datetime | None, as_json: bool
) -> None:
    """Preview the slots of a job or an expression, with clock changes.

    An expression needs no supervisor. Quote it, or the shell will expand its stars.

    \b
    Examples:
      sched next reports.nightly
      sched next '30 2 * * MON-FRI' --tz Europe/Berlin
      sched next 'daily 02:30 America/New_York' --from 2030-03-08T00:00Z
      sched next 'every 90m' -n 20
    """
    text = " ".join(words).strip()
    after = start.timestamp() if start else time.time()
    if re.fullmatch(_MEANT_AS_EXPRESSION, text):
        rule = parse_schedule(text, tz)
        rule.validate()
        series = [Series("", rule, rule.next_slot(after, after), after)]
    else:
        series = _of_job(text, wanted, after if start else None)
    slots = list(islice(merge(*map(_slots, series), key=lambda slot: slot.at), wanted))
    if as_json:
        print_array(
            {"at": _shown(slot, tz), "schedule": slot.series.name, "rule": slot.series.rule} for slot in slots
        )
    elif series:
        _print(series, slots, tz, after)
    else:
        say(one_line(f"{text} has no coming slot. It runs when it is enqueued."))


def _of_job(job: str, wanted: int, after: float | None) -> list[Series]:
    client = connect()
    found = []
    home = client.status().zone
    for schedule in client.schedules(job):
        if schedule.rule is None:
            continue
        rule = schedule.rule.in_zone(home)
        anchor = schedule.anchor.timestamp()
        first = schedule.next_at.timestamp() if schedule.next_at else None
        if after is not None:
            first = rule.next_slot(after, anchor)
        found.append(Series(schedule.name, rule, first, anchor))
    soonest = nsmallest(wanted, found, key=lambda series: series.first or float("inf"))
    return [series._replace(foreseeable=_is_foreseeable(series)) for series in soonest]


def _is_foreseeable(series: Series) -> bool:
    rule = series.rule
    first = series.first
    is_in_local_zone = isinstance(rule, Cron) and rule.tz is None
    if is_in_local_zone and first and rule.next_slot(first - 1, series.anchor) != first:
        note("The supervisor's time zone has no name, and is not this one's. Set TZ to it to see more slots.")
        return False
    return not (isinstance(rule, Every) and rule.after_finish)


def _slots(series: Series) -> Iterator[Slot]:
    at = series.first
    while at is not None:
        yield Slot(at, series)
        at = series.rule.next_slot(at, series.anchor) if series.foreseeable else None


def _shown(slot: Slot, tz: str | None) -> datetime:
    return datetime.fromtimestamp(slot.at, zone(tz) if tz else slot.series.rule.own_zone or zone(None))


def _print(series: list[Series], slots: list[Slot], tz: str | None, after: float) -> None:
    for each in series:
        in_zone = f" (local time, {zone(None)})" if isinstance(each.rule, Cron) and not each.rule.tz else ""
        say(one_line(f"{each.name}{': ' if each.name else ''}{each.rule.describe()}{in_zone}"))
    say()
    fine = any(isinstance(each.rule, Every) and each.rule.interval % 1 for each in series)
    for slot in slots:
        at = _shown(slot, tz)
        stamp = at.isoformat(" ", "milliseconds" if fine else "seconds")
        say(one_line(f"  {at:%a} {stamp}  {relative(at):<10}  {slot.series.name}".rstrip()))
    if not slots:
        say("  No slot is coming.")
        return
    effects = dict.fromkeys(text for each in series for text in _effects(each.rule, tz, after, slots[-1].at))
    if effects:
        say("\n" + "\n".join(effects))


def _effects(rule: Schedule, tz: str | None, after: float, last: float) -> Iterator[str]:
    """A schedule that reads a clock is warned of a year's changes, even if the slots shown end sooner."""
    until = max(last, after + YEAR) if rule.own_zone else last
    for change in islice(clock_changes(rule.own_zone or zone(tz), after, until), _CHANGES_SHOWN):
        if effect := rule.describe_clock_change(change):
            yield f"{str(change).capitalize()}. {effect}"
