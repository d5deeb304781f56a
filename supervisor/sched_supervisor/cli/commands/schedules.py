"""`sched schedule` manages the schedules that are stored at run time."""

from typing import Any

import click
from msgspec import to_builtins

from sched_protocol import values
from sched_protocol.records import JobInfo, LastResult, ScheduleInfo
from sched_protocol.schedules import CalendarOptions, parse_schedule
from sched_protocol.text import one_line, quoted
from sched_supervisor.cli.options.calendar import calendar_options
from sched_supervisor.cli.options.call import TAKES_NEGATIVE_NUMBERS, call_argument, read_call, run_options
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.looking import connect_or_read
from sched_supervisor.cli.options.selection import complete_job
from sched_supervisor.cli.options.types import ZONE
from sched_supervisor.cli.output.exits import Exit, Failure
from sched_supervisor.cli.output.json import json_option, print_array, print_json
from sched_supervisor.cli.output.text import say, table
from sched_supervisor.cli.output.wording import coming, in_full, in_zone, zone_name
from sched_supervisor.cli.queries import fetch_outlooks
from sched_supervisor.formatting import relative
from sched_supervisor.outlook import Outlooks

_ARGUMENT_CHARACTERS = 200


@click.group()
def schedule() -> None:
    """Add, remove and list the schedules that are stored at run time."""


@schedule.command(context_settings=TAKES_NEGATIVE_NUMBERS)
@click.argument("job", shell_complete=complete_job)
@click.argument("name")
@click.argument("expr")
@call_argument
@click.option("--tz", type=ZONE, help="The schedule's zone.  [default: the supervisor's]")
@calendar_options
@run_options
@json_option
def add(
    job: str,
    name: str,
    expr: str,
    arguments: tuple[str, ...],
    tz: str | None,
    calendar: CalendarOptions,
    as_json: bool,
    **options: Any,
) -> None:
    """Store a schedule, in place of any of the job's that has the same name.

    EXPR is an interval, a time of day, a cron expression or a datetime.

    \b
    Examples:
      sched schedule add mail.send tenant-7 08:00 '"a@example.org"' --tz Asia/Tokyo
      sched schedule add feeds.poll news 'every 5m' url='"https://example.org/feed"'
      sched schedule add reports.close year-end '0 18 31 12 *'
      sched schedule add reports.send daily 08:00 --skip weekends,holidays:US --jitter 5m
    """
    rule = parse_schedule(expr, tz, **calendar)
    args, kwargs = read_call(arguments)
    client = connect(wait=True)
    zone = client.status().zone  # It is asked first, so that a failure leaves nothing in an inbox.
    stored = client.using(**options).schedule(job, name, rule, args, kwargs)
    if as_json:
        print_json(stored)
        return
    meaning = (stored.rule or rule).in_zone(zone).describe()
    say(one_line(f"Stored the schedule {stored.name} of {stored.job}: {meaning}."))
    if stored.paused:
        say("It is still paused.")
    else:
        say(f"Next at {in_full(stored.next_at)}." if stored.next_at else "No slot is coming.")


@schedule.command()
@click.argument("job", shell_complete=complete_job)
@click.argument("name")
def remove(job: str, name: str) -> None:
    """Remove a stored schedule. Its runs stay."""
    client = connect(wait=True)
    existed = client.unschedule(job, name)
    if existed is None:
        say(one_line(f"The schedule {name} of {job} will be removed once a supervisor has the request."))
        return
    if not existed:
        known = client.why(job).job.name  # A misspelt job raises, with a suggestion.
        raise Failure(f"{one_line(known)} has no stored schedule named {quoted(name)}.", Exit.NOT_FOUND)
    say(one_line(f"Removed the schedule {name} of {job}."))


@schedule.command("list")
@click.argument("job", required=False, shell_complete=complete_job)
@click.option("--job", "job_option", hidden=True)
@click.option(
    "--search", metavar="TEXT", help="Only those with this in their job, name, arguments or options."
)
@json_option
def list_schedules(job: str | None, job_option: str | None, search: str | None, as_json: bool) -> None:
    """List the schedules of one job or of all, with those in the code."""
    client = connect_or_read()
    found = client.schedules(job or job_option, search=search)
    if as_json:
        print_array(found)
        return
    outlooks = fetch_outlooks(client)
    jobs = {each.name: each for each in client.jobs()}
    rows = (
        (
            each.job,
            each.name or "(code)",
            each.rule or "cannot be read",
            _next(outlooks, jobs[each.job], each),
            _last(each.last),
            ", ".join(f"{name}={value}" for name, value in to_builtins(each.options).items()),
            values.show_call(each.packed_call, _ARGUMENT_CHARACTERS),
        )
        for each in found
        if each.job in jobs  # A job may have been renamed between the two requests.
    )
    headings = "JOB", "NAME", "SCHEDULE", f"NEXT ({zone_name()})", "LAST", "OPTIONS", "ARGUMENTS"
    table(headings, rows, "No schedules match." if search else "There are no schedules.")


def _next(outlooks: Outlooks, job: JobInfo, schedule: ScheduleInfo) -> str:
    if schedule.paused:
        return "paused"
    if (outlook := outlooks.of_schedule(job, schedule)).state == "paused":
        return "job paused" if outlooks.pause_of(job) else "queue paused"
    return coming(outlook, in_zone)


def _last(last: LastResult | None) -> str | None:
    if last is None:
        return None
    streak = f", {last.failures:,} in a row" if last.state == "failed" and last.failures > 1 else ""
    return f"run {last.run} {last.state} {relative(last.at)}{streak}"
