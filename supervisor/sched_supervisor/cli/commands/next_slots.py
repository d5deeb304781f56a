"""`sched next` previews the slots of a job or of an expression."""

import re
import time
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice

import click
from msgspec.structs import replace

from sched_jobs import Client
from sched_protocol.durations import YEAR
from sched_protocol.records import SlotInfo, to_datetime
from sched_protocol.schedules import Calendar, CalendarOptions, Schedule, parse_schedule
from sched_protocol.schedules.coming import Slot, coming_slots
from sched_protocol.schedules.zones import check_instant, clock_changes, zone
from sched_protocol.text import one_line
from sched_supervisor.cli.options.calendar import calendar_options
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.selection import complete_job
from sched_supervisor.cli.options.types import INSTANT, ZONE, count
from sched_supervisor.cli.output.calendar import left_out_lines
from sched_supervisor.cli.output.json import json_option, print_array
from sched_supervisor.cli.output.text import say, section
from sched_supervisor.formatting import relative

_MEANT_AS_EXPRESSION = r"(?is)(?!\w+\.[a-z_])[\d*@?.-].*|(every|daily|cron|once)\s.*|(\S+\s+){2}.*"
_CHANGES_SHOWN = 4


@click.command("next")
@click.argument("words", nargs=-1, required=True, metavar="JOB | EXPR", shell_complete=complete_job)
@click.option("--count", "-n", "wanted", type=count(1), default=5, show_default=True, help="How many slots.")
@click.option("--tz", type=ZONE, help="The zone of an expression, or in which to show a job's slots.")
@click.option("--from", "since", type=INSTANT, help="Look ahead from then instead of now.")
@calendar_options
@json_option
def next_slots(
    words: tuple[str, ...],
    wanted: int,
    tz: str | None,
    since: datetime | None,
    calendar: CalendarOptions,
    as_json: bool,
) -> None:
    """Preview the slots of a job or an expression, with days off and clock changes.

    An expression needs no supervisor. Quote it, or the shell will expand its stars.

    \b
    Examples:
      sched next reports.nightly
      sched next '30 2 * * MON-FRI' --tz Europe/Berlin
      sched next 'daily 02:30 America/New_York' --from 2030-03-08T00:00Z
      sched next 'every 90m' -n 20
      sched next '0 17 L * *' --skip weekends,holidays:GB --shift previous
    """
    text = " ".join(words).strip()
    holds: list[str] = []
    after = check_instant(since.timestamp(), "--from") if since else time.time()
    if re.fullmatch(_MEANT_AS_EXPRESSION, text):
        rule = parse_schedule(text, tz, **calendar)
        rule.validate()
        rules = {"": rule}
        slots = _of_rule(rule, after, wanted)
        anchors = {"": after}
        local_zone: str | None = str(rule.own_zone)
    elif calendar:
        raise click.UsageError(
            f"--{next(iter(calendar))} goes with an expression. A job has its own calendar."
        )
    else:
        client = connect()
        local_zone = client.status().zone
        slots = [replace(s, rule=s.rule.in_zone(local_zone)) for s in client.slots(text, wanted, start=since)]
        rules = {slot.schedule: slot.rule for slot in slots}
        if not slots:
            why = client.why(text)
            rules = {s.name: s.rule.in_zone(local_zone) for s in why.schedules if s.rule}
            # A schedule that is paused, or whose holidays are unknown, has a slot that is not listed.
            holds = why.holds if any(s.next_at for s in why.schedules) else []
        anchors = _anchors(client, text, rules, after)
    if as_json:
        print_array(replace(slot, at=_shown(slot, tz)) for slot in slots)
    elif rules:
        _print(rules, slots, tz, after, local_zone, anchors)
        for hold in holds:
            say(f"  {one_line(hold)}")
    else:
        say(one_line(f"{text} has no coming slot. It runs when it is enqueued."))


def _of_rule(rule: Schedule, after: float, count: int) -> list[SlotInfo]:
    first = rule.next_slot(after, after)
    slots = coming_slots([] if first is None else [Slot(first, "", rule, after)])
    return [SlotInfo(to_datetime(slot.at), "", rule) for slot in islice(slots, count)]


def _anchors(client: Client, job: str, rules: dict[str, Schedule], after: float) -> dict[str, float]:
    """Which days off an interval would have fired on depends on when it was stored."""
    anchors = dict.fromkeys(rules, after)
    if any(isinstance(rule, Calendar) and rule.counts_real_time for rule in rules.values()):
        anchors |= {schedule.name: schedule.anchor.timestamp() for schedule in client.schedules(job)}
    return anchors


def _shown(slot: SlotInfo, tz: str | None) -> datetime:
    return slot.at.astimezone(zone(tz) if tz else slot.rule.own_zone or zone(None))


def _print(
    rules: dict[str, Schedule],
    slots: list[SlotInfo],
    tz: str | None,
    after: float,
    local_zone: str | None,
    anchors: dict[str, float],
) -> None:
    """`local_zone` is None for a supervisor whose zone has no name, and whose clock changes are unknown."""
    local = {name for name, rule in rules.items() if rule.in_zone("UTC") != rule}
    for name, rule in rules.items():
        in_zone = f" (local time, {local_zone or 'at the supervisor'})" if name in local else ""
        say(one_line(f"{name}{': ' if name else ''}{rule.describe()}{in_zone}"))
    say()
    has_fractions = any((rule.plain.next_slot(0, 0) or 0) % 1 for rule in rules.values())
    for slot in slots:
        at = _shown(slot, tz)
        stamp = at.isoformat(" ", "milliseconds" if has_fractions else "seconds")
        say(one_line(f"  {at:%a} {stamp}  {relative(at):<10}  {slot.schedule}".rstrip()))
    if not slots:
        say("  No slot is coming.")
        return
    last = slots[-1].at.timestamp()
    left_out = (left_out_lines(name, rule, after, last, anchors[name]) for name, rule in rules.items())
    section("Left out", [*chain(*left_out)])
    known = [rule for name, rule in rules.items() if local_zone or name not in local]
    if effects := dict.fromkeys(text for rule in known for text in _effects(rule, tz, after, last)):
        say("\n" + "\n".join(effects))


def _effects(rule: Schedule, tz: str | None, after: float, last: float) -> Iterator[str]:
    """A schedule that reads a clock is warned of a year's changes, even if the slots shown end sooner."""
    until = max(last, after + YEAR) if rule.plain.own_zone else last
    for change in islice(clock_changes(rule.own_zone or zone(tz), after, until), _CHANGES_SHOWN):
        if effect := rule.describe_clock_change(change):
            yield f"{str(change).capitalize()}. {effect}"
