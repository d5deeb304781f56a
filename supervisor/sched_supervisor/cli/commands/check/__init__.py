"""`sched check` loads the jobs as a worker would, and shows them without running any."""

import os
import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from copy import copy
from datetime import datetime
from itertools import chain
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
from sched_supervisor.cli.output.wording import in_full, in_zone, zone_name
from sched_worker.child.main_loop import MainLoop
from sched_worker.crontab.reader import read_crontab
from sched_worker.discovery import Program, discover

from .misfits import Misfit, find_misfits
from .replayer import Replayer, Surroundings
from .workflows import Finding, WorkflowCheck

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
    It also replays the unfinished workflows, applies nothing, and fails if any would break.

    \b
    Examples:
      sched check
      sched check shop.jobs extra.py
      sched check --crontab my.crontab
    """
    pool = supervisor.config_of(options).pool
    code = pool.code
    MainLoop()  # Its import may ask for the event loop, as it can in a worker.
    before_imports = Surroundings()
    with redirect_stdout(sys.stderr):  # for what modules print as they are imported
        program = discover(code, threads=pool.threads)
    queues = {*pool.queues, *pool.dedicated} if pool.queues else None
    workflows = WorkflowCheck(program, Replayer(program), queues)
    before_imports.restore()  # Django sets TZ, but slots fall in the supervisor's zone.
    for notice in program.notices:
        note(f"Note: {notice}")
    specs = [program.jobs[name].spec for name in sorted(program.jobs)]
    if not specs:
        raise Failure(
            "No jobs were found. Name a module or a file that uses @job, give a --crontab with lines, "
            'or install a package with [project.entry-points."sched.jobs"].'
        )
    misfits = _check_store(program, workflows)
    if as_json:
        gone = sorted({finding.job for finding in workflows.findings} - program.jobs.keys())
        print_array(
            _record(spec, misfits.get(spec.name, []), [f for f in workflows.findings if f.job == spec.name])
            for spec in [*specs, *map(JobSpec, gone)]
        )
    else:
        _show(specs, code.crontabs)
    _report(misfits, workflows)
    if not as_json:
        say(f"\nOK: {plural(len(specs), 'job')}.")


def _check_store(program: Program, workflows: WorkflowCheck) -> dict[str, list[Misfit]]:
    context = click.get_current_context()
    if context.get_parameter_source("state") is ParameterSource.COMMANDLINE:
        choose_state(context.params["state"])
    where = address()
    if is_local(where) and not os.path.isdir(where):
        return {}
    misfits: dict[str, list[Misfit]] = {}
    unchecked = "queued runs, stored schedules and unfinished workflows"
    try:
        misfits = find_misfits(connect(timeout=PROBE_TIMEOUT), program)
        unchecked = "some unfinished workflows, if there are any,"
        workflows.run(connect())
    except (Failure, SchedError) as error:
        cause = "The supervisor is of an older release." if isinstance(error, InvalidRequest) else str(error)
        note(f"Note: {unchecked} were not checked. {one_line(cause)}")
    return misfits


def _report(misfits: dict[str, list[Misfit]], workflows: WorkflowCheck) -> None:
    if summary := workflows.summary():
        note(summary)
    findings = workflows.findings
    for heading, level in (
        ("Note: these were not replayed.", "skipped"),
        ("Warning: workflows have made calls that this code did not repeat.", "warning"),
    ):
        if text := _listed(heading, [each for each in findings if each.level == level]):
            note(text)
    failures = (
        _listed("Arguments in the store do not fit this code.", [*chain(*misfits.values())]),
        _listed("This code would break workflows.", [each for each in findings if each.level == "breaks"]),
    )
    if any(failures):
        raise Failure("\n".join(filter(None, failures)))


def _listed(heading: str, items: Sequence[object]) -> str:
    lines = [one_line(str(item)) for item in items[:_MOST_LINES]]
    more = [f"And {len(items) - _MOST_LINES:,} more."] if len(items) > _MOST_LINES else []
    return "\n  ".join([heading, *lines, *more]) if items else ""


def _show(specs: list[JobSpec], crontabs: tuple[str, ...]) -> None:
    rows = (
        (spec.name, spec.queue, spec.schedule, in_zone(_first_slot(spec.schedule)), spec.summary)
        for spec in specs
    )
    table(("JOB", "QUEUE", "SCHEDULE", f"NEXT ({zone_name()})", "SUMMARY"), rows, "")
    for path in dict.fromkeys(crontabs):
        _show_crontab(path)


def _first_slot(schedule: Schedule | None) -> datetime | None:
    return to_datetime(schedule.first_slot(time.time())) if schedule else None


def _record(spec: JobSpec, misfits: list[Misfit], findings: list[Finding]) -> dict[str, Any]:
    return {
        "name": spec.name,
        "queue": spec.queue,
        "schedule": spec.schedule,
        "description": spec.schedule.describe() if spec.schedule else None,
        "next_at": _first_slot(spec.schedule),
        "summary": spec.summary,
        "misfits": misfits,
        "workflows": findings,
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
