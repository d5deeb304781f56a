"""`sched status`, `health`, `reload` and `stop` act on the supervisor itself."""

import socket
import sys
import time

import click

from sched_jobs import Client, Unreachable
from sched_protocol.records import Status
from sched_protocol.text import one_line, plural
from sched_supervisor.cli.options.connection import PROBE_TIMEOUT, address, connect, is_local, listens
from sched_supervisor.cli.options.types import DURATION
from sched_supervisor.cli.output.exits import Exit, Failure
from sched_supervisor.cli.output.json import json_option, print_array, print_json
from sched_supervisor.cli.output.progress import progress_display
from sched_supervisor.cli.output.text import labelled, say
from sched_supervisor.cli.output.wording import in_full, problem_lines

_POLL_SECONDS = 0.02
_REMOTE_TIMEOUT = 2.0
_EXIT_SECONDS = 10.0
"""How long a supervisor that has closed its socket may need to exit."""


@click.command()
@click.option("--wait", type=DURATION, default="0", help="Wait this long for it to start and boot.")
@json_option
def status(wait: float, as_json: bool) -> None:
    """Show the supervisor. Exits 0 once it serves and its workers have booted.

    \b
    Example:
      sched-supervisor jobs.py & sched status --wait 30s
    """
    deadline = time.monotonic() + wait
    while time.monotonic() < deadline and not _is_ready():
        time.sleep(_POLL_SECONDS)
    current = connect(timeout=PROBE_TIMEOUT).status()
    if as_json:
        print_json(current)
    else:
        counts = ", ".join(f"{count:,} {state}" for state, count in current.runs.items() if count)
        labelled(
            {
                "Supervisor": f"{_condition(current)} (pid {current.pid} on {current.host})",
                "Because": current.standby,
                "Started": in_full(current.started_at),
                "Store": current.store,
                "Zone": current.zone,
                "Workers": current.workers,
                "Jobs": current.jobs,
                "Runs": counts or "none",
            }
        )
    if not current.ready:
        sys.exit(Exit.FAILED)


def _is_ready() -> bool:
    try:
        return connect(timeout=PROBE_TIMEOUT).status().ready
    except (Failure, Unreachable):
        return False


def _condition(current: Status) -> str:
    if current.stopping:
        return "stopping"
    if current.standby:
        return "standing by"
    if not current.ready:
        return "booting its workers"
    return "paused" if current.paused else "running"


@click.command()
@json_option
def health(as_json: bool) -> None:
    """Exit 0 if all is well, or say what is wrong. For probes.

    It fails when the loop has stalled, the store refuses writes, an inbox is in trouble, workers cannot
    boot, runs have no worker whose code fits them, a schedule is kept from firing or starved of workers, or
    the dashboard or the notifier keeps dying. Jobs that fail, crash, wait long or have missed slots are only
    warnings, and so is a recent outage.
    """
    problems = connect(timeout=PROBE_TIMEOUT).health()
    serious = sum(not problem.is_warning for problem in problems)
    if as_json:
        print_array(problems)
    else:
        say(_verdict(serious, len(problems) - serious))
        for problem in problems:
            say(f"  {'Warning: ' * problem.is_warning}" + "\n  ".join(problem_lines(problem)))
    if serious:
        sys.exit(Exit.FAILED)


def _verdict(serious: int, warnings: int) -> str:
    if serious:
        beside = f" and {plural(warnings, 'warning')}" if warnings else ""
        return f"Unhealthy: {plural(serious, 'problem')}{beside}."
    return f"Working, with {plural(warnings, 'warning')}." if warnings else "Healthy."


@click.command()
def reload() -> None:
    """Load the job code and crontabs afresh, with no pause in service.

    New workers boot before the old ones drain. If they cannot, the old code goes on and this fails.
    """
    client = connect()
    with progress_display() as report:
        report("Booting new workers")
        client.reload()
    current = client.status()
    say("Reloaded." if current.standby else f"Reloaded: {plural(current.jobs, 'job')}.")


@click.command()
@click.option("--no-wait", is_flag=True, help="Return as soon as it has begun to stop.")
def stop(no_wait: bool) -> None:
    """Stop the supervisor, and wait until it has exited.

    Running jobs get the supervisor's --grace to finish. Those that do not are queued again.
    """
    client = connect()
    where = address()
    before = client.status()
    client.stop()
    who = f"the supervisor (pid {before.pid} on {one_line(before.host)})"
    if no_wait:
        say(f"Stopping {who}.")
        return
    with progress_display() as report:
        while _still_serves(where, before):
            report("Waiting for running jobs to finish")
            time.sleep(_POLL_SECONDS)
    deadline = time.monotonic() + _EXIT_SECONDS
    while before.host == socket.gethostname() and _is_alive(before.pid) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    say(f"Stopped {who}.")


def _still_serves(where: str, before: Status) -> bool:
    """False too if a standby or a restarted supervisor has taken its place."""
    client = Client(where, timeout=_POLL_SECONDS if is_local(where) else _REMOTE_TIMEOUT)
    try:
        return client.status().started_at == before.started_at
    except Unreachable:
        return is_local(where) and listens(where)


def _is_alive(pid: int) -> bool:
    import psutil

    try:
        # It stays a zombie while its parent is waiting for this very command.
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
