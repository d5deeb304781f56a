"""`sched status`, `health`, `reload` and `stop`."""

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
from sched_supervisor.cli.output.wording import in_full, state_counts

_POLL = 0.02
_REMOTE_SILENCE = 2.0
_LAST_STEPS = 10.0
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
        time.sleep(_POLL)
    now = connect(timeout=PROBE_TIMEOUT).status()
    if as_json:
        print_json(now)
    else:
        labelled(
            {
                "Supervisor": f"{_condition(now)} (pid {now.pid} on {now.host})",
                "Because": now.standby,
                "Started": in_full(now.started_at),
                "Store": now.store,
                "Zone": now.zone,
                "Workers": now.workers,
                "Jobs": now.jobs,
                "Runs": state_counts(now.runs),
            }
        )
    if not now.ready:
        sys.exit(Exit.FAILED)


def _is_ready() -> bool:
    try:
        return connect(timeout=PROBE_TIMEOUT).status().ready
    except (Failure, Unreachable):
        return False


def _condition(now: Status) -> str:
    if now.stopping:
        return "stopping"
    if now.standby:
        return "standing by"
    if not now.ready:
        return "booting its workers"
    return "paused" if now.paused else "running"


@click.command()
@json_option
def health(as_json: bool) -> None:
    """Exit 0 if all is well, or say what is wrong. For probes.

    It fails when the loop has stalled, the store refuses writes, workers cannot boot, runs have no worker
    that knows their job, or a schedule is kept from firing. A job in a crash loop is only a warning.
    """
    problems = connect(timeout=PROBE_TIMEOUT).health()
    grave = [problem for problem in problems if problem.kind != "crash_loop"]
    if as_json:
        print_array(problems)
    else:
        say(f"Unhealthy: {plural(len(grave), 'problem')}." if grave else "Healthy.")
        for problem in problems:
            text = problem.text.replace("\n", "\n    ")
            say(f"  {'' if problem in grave else 'Warning: '}{text}")
    if grave:
        sys.exit(Exit.FAILED)


@click.command()
def reload() -> None:
    """Load the job code and crontabs afresh, with no pause in service.

    New workers boot before the old ones drain. If they cannot, the old code goes on and this fails.
    """
    client = connect()
    with progress_display() as report:
        report("Booting new workers")
        client.reload()
    now = client.status()
    say("Reloaded." if now.standby else f"Reloaded: {plural(now.jobs, 'job')}.")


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
            time.sleep(_POLL)
    deadline = time.monotonic() + _LAST_STEPS
    while before.host == socket.gethostname() and _lives(before.pid) and time.monotonic() < deadline:
        time.sleep(_POLL)
    say(f"Stopped {who}.")


def _still_serves(where: str, before: Status) -> bool:
    """False too if a standby or a restarted supervisor has taken its place."""
    client = Client(where, timeout=_POLL if is_local(where) else _REMOTE_SILENCE)
    try:
        return client.status().started_at == before.started_at
    except Unreachable:
        return is_local(where) and listens(where)


def _lives(pid: int) -> bool:
    import psutil

    try:
        # It stays a zombie while its parent is waiting for this very command.
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
