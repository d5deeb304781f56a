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
from click.core import ParameterSource

from sched_protocol.errors import InvalidRequest, SchedError
from sched_protocol.jobs import JobSpec
from sched_protocol.records import to_datetime
from sched_protocol.schedules import Schedule
from sched_protocol.text import one_line, plural
from sched_supervisor.cli import supervisor
from sched_supervisor.cli.options.connection import PROBE_TIMEOUT, address, choose_state, connect, is_local
from sched_supervisor.cli.options.settings import Configured
from sched_supervisor.cli.output.exits import Failure
from sched_supervisor.cli.output.json import json_option, print_array
from sched_supervisor.cli.output.text import labelled, note, say, table
from sched_supervisor.cli.output.wording import in_full
from sched_supervisor.formatting import local
from sched_worker.child.main_loop import MainLoop
from sched_worker.crontab.reader import read_crontab
from sched_worker.discovery import Program, discover

from .misfits import Misfit, find_misfits

_LISTED = {"modules", "setup", "crontab", "state"}
_MOST_LINES = 20


def _supervisor_params() -> list[click.Parameter]:
    """All the supervisor's options are checked, but the help lists only those that matter here."""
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
    If a supervisor is running, this fails when queued runs or stored schedules do not fit the code.

    \b
    Examples:
      sched check
      sched check shop.jobs extra.py
      sched check --crontab my.crontab
    """
    pool = supervisor.config_of(options).pool
    code = pool.code
    folder = os.getcwd()
    MainLoop()  # Its import may ask for the event loop, as it can in a worker.
    environment = dict(os.environ)
    with redirect_stdout(sys.stderr):  # for what modules print as they are imported
        program = discover(code, threads=pool.threads)
    os.chdir(folder)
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
    misfits = _misfits(program)
    if as_json:
        print_array(_record(spec, misfits.get(spec.name, [])) for spec in specs)
    else:
        _show(specs, code.crontabs)
    if lines := [one_line(str(misfit)) for of_job in misfits.values() for misfit in of_job]:
        more = [f"And {len(lines) - _MOST_LINES:,} more."] if len(lines) > _MOST_LINES else []
        raise Failure(
            "\n  ".join(["Arguments in the store do not fit this code.", *lines[:_MOST_LINES], *more])
        )
    if not as_json:
        say(f"\nOK: {plural(len(specs), 'job')}.")


def _misfits(program: Program) -> dict[str, list[Misfit]]:
    context = click.get_current_context()
    if context.get_parameter_source("state") is ParameterSource.COMMANDLINE:
        choose_state(context.params["state"])
    where = address()
    if is_local(where) and not os.path.isdir(where):
        return {}
    try:
        return find_misfits(connect(timeout=PROBE_TIMEOUT), program)
    except (Failure, SchedError) as error:
        cause = "The supervisor is of an older release." if isinstance(error, InvalidRequest) else str(error)
        note(f"Note: queued runs and stored schedules were not checked. {one_line(cause)}")
        return {}


def _show(specs: list[JobSpec], crontabs: tuple[str, ...]) -> None:
    rows = (
        (spec.name, spec.queue, spec.schedule, local(_first_slot(spec.schedule)), spec.summary)
        for spec in specs
    )
    table(("JOB", "QUEUE", "SCHEDULE", "NEXT", "SUMMARY"), rows, "")
    for path in dict.fromkeys(crontabs):
        _show_crontab(path)


def _first_slot(schedule: Schedule | None) -> datetime | None:
    return to_datetime(schedule.first_slot(time.time())) if schedule else None


def _record(spec: JobSpec, misfits: list[Misfit]) -> dict[str, Any]:
    return {
        "name": spec.name,
        "queue": spec.queue,
        "schedule": spec.schedule,
        "description": spec.schedule.describe() if spec.schedule else None,
        "next_at": _first_slot(spec.schedule),
        "summary": spec.summary,
        "misfits": misfits,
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
