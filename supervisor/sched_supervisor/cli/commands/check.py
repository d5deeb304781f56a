"""`sched check` loads the jobs as a worker would, and shows them without running any."""

import os
import shlex
import sys
import time
from contextlib import redirect_stdout
from copy import copy
from datetime import datetime
from typing import Any

import click

from sched_protocol.jobs import JobSpec
from sched_protocol.records import to_datetime
from sched_protocol.schedules import Schedule
from sched_protocol.text import one_line, plural
from sched_supervisor.cli import supervisor
from sched_supervisor.cli.options.settings import Configured
from sched_supervisor.cli.output.exits import Failure
from sched_supervisor.cli.output.json import json_option, print_array
from sched_supervisor.cli.output.text import labelled, note, say, table
from sched_supervisor.cli.output.wording import in_full
from sched_supervisor.formatting import local
from sched_worker.crontab.reader import read_crontab
from sched_worker.discovery import discover

_LISTED = {"modules", "setup", "crontab"}


def _supervisor_params() -> list[click.Parameter]:
    """All the supervisor's options are checked, but the help lists only those that choose the code."""
    params = [copy(param) for param in supervisor.main.params if param.expose_value]
    for param in params:
        if isinstance(param, click.Option):
            param.hidden = param.name not in _LISTED
    return params


@click.command(cls=Configured, params=_supervisor_params())
@json_option
def check(as_json: bool, **options: Any) -> None:
    """Load the jobs, crontabs and settings, and show them.

    It takes the flags of sched-supervisor. It imports the code, but calls no hook and runs no job.

    \b
    Examples:
      sched check
      sched check shop.jobs extra.py
      sched check --crontab my.crontab
    """
    code = supervisor.config_of(options).pool.code
    environment = dict(os.environ)
    with redirect_stdout(sys.stderr):  # for what modules print as they are imported
        program = discover(code)
    os.environ.clear()  # Django sets TZ, but slots fall in the supervisor's zone
    os.environ.update(environment)
    time.tzset()
    for notice in program.notices:
        note(f"Note: {notice}")
    specs = [program.jobs[name].spec for name in sorted(program.jobs)]
    if not specs:
        raise Failure(
            "No jobs were found. Name a module or a file that uses @job, give a --crontab with lines, "
            'or install a package with [project.entry-points."sched.jobs"].'
        )
    if as_json:
        print_array(map(_record, specs))
        return
    rows = (
        (spec.name, spec.queue, spec.schedule, local(_first_slot(spec.schedule)), spec.summary)
        for spec in specs
    )
    table(("JOB", "QUEUE", "SCHEDULE", "NEXT", "SUMMARY"), rows, "")
    for path in dict.fromkeys(code.crontabs):
        _show_crontab(path)
    say(f"\nOK: {plural(len(specs), 'job')}.")


def _first_slot(schedule: Schedule | None) -> datetime | None:
    return to_datetime(schedule.first_slot(time.time())) if schedule else None


def _record(spec: JobSpec) -> dict[str, Any]:
    return {
        "name": spec.name,
        "queue": spec.queue,
        "schedule": spec.schedule,
        "description": spec.schedule.describe() if spec.schedule else None,
        "next_at": _first_slot(spec.schedule),
        "summary": spec.summary,
    }


def _show_crontab(path: str) -> None:
    lines = read_crontab(path).lines
    say(f"\n{one_line(path)} has {plural(len(lines), 'line')} to run:")
    for line in lines:
        say(f"\n  {line.schedule.describe()}")
        understood = {
            "Command": line.command,
            "Input": line.stdin,
            "Settings": " ".join(f"{name}={shlex.quote(value)}" for name, value in line.environment.items()),
            "Next": in_full(_first_slot(line.schedule)),
        }
        labelled(understood, indent="    ")
