"""`sched jobs`, `queues`, `workers` and `runs` each print a table, or its records as JSON."""

from itertools import islice
from typing import Any

import click

from sched_jobs import UnknownJob
from sched_protocol.records import JobInfo
from sched_protocol.requests import CHUNK
from sched_protocol.text import plural
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.selection import all_runs, filter_options
from sched_supervisor.cli.options.types import count
from sched_supervisor.cli.output.json import json_option, print_array
from sched_supervisor.cli.output.text import note, table
from sched_supervisor.cli.output.wording import remark, requested_at, took
from sched_supervisor.formatting import local, relative, size

_RUNS_IN_TABLE = 50


@click.command()
@json_option
def jobs(as_json: bool) -> None:
    """List the jobs, and when each runs next."""
    found = connect().jobs()
    if as_json:
        print_array(found)
        return
    rows = (
        (job.name, job.state, relative(job.next_at), job.runs["queued"], job.runs["failed"], _schedules(job))
        for job in found
    )
    table(("JOB", "STATE", "NEXT", "QUEUED", "FAILED", "SCHEDULE"), rows, "There are no jobs.")
    for job in found:
        if job.runs["queued"] and not job.workers:
            note(f"No worker can run {job.name}, which has {plural(job.runs['queued'], 'run')} waiting.")


def _schedules(job: JobInfo) -> str:
    in_code = [str(job.spec.schedule)] if job.spec.schedule and job.schedules else []
    added = job.schedules - len(in_code)
    return ", ".join(in_code + ([f"{added:,} added"] if added else []))


@click.command()
@json_option
def queues(as_json: bool) -> None:
    """List the queues, with their depth and their workers."""
    found = connect().queues()
    if as_json:
        print_array(found)
        return
    rows = (
        (q.name, "paused" if q.paused else "active", q.ready, q.delayed, q.running, q.failed, q.workers)
        for q in found
    )
    headings = "QUEUE", "STATE", "READY", "DELAYED", "RUNNING", "FAILED", "WORKERS"
    table(headings, rows, "There are no queues.")


@click.command()
@json_option
def workers(as_json: bool) -> None:
    """List the workers, and what each is running."""
    found = connect().workers()
    if as_json:
        print_array(found)
        return
    rows = (
        (
            worker.pid,
            worker.host,
            worker.state,
            "*" if worker.queues is None else ",".join(worker.queues),
            size(worker.memory) if worker.memory else None,
            worker.attempts,
            relative(worker.started_at),
            f"{', '.join(worker.jobs)} ({_run_ids(worker.runs)})" if worker.runs else None,
        )
        for worker in found
    )
    headings = "PID", "HOST", "STATE", "QUEUES", "MEMORY", "ATTEMPTS", "STARTED", "RUNNING"
    table(headings, rows, "There are no workers.")


def _run_ids(ids: list[int]) -> str:
    return f"run {ids[0]}" if len(ids) == 1 else plural(len(ids), "run")


@click.command()
@filter_options
@click.option(
    "--limit",
    "-n",
    type=count(0),
    help=f"At most this many; 0 for all.  [default: {_RUNS_IN_TABLE}, or all with --json]",
)
@json_option
def runs(limit: int | None, as_json: bool, **where: Any) -> None:
    """List runs, newest first.

    \b
    Examples:
      sched runs --state failed --since 1h
      sched runs --job mail.send --json
    """
    client = connect()
    cut_short = limit is None and not as_json
    found = client.runs(limit=_RUNS_IN_TABLE + 1 if cut_short else min(limit or CHUNK, CHUNK), **where)
    shown = islice(all_runs(client, found, where), _RUNS_IN_TABLE if cut_short else limit or None)
    if as_json:
        print_array(shown)
    else:
        rows = (
            (run.id, run.job, run.state, run.attempts, local(requested_at(run)), took(run), remark(run))
            for run in shown
        )
        table(("RUN", "JOB", "STATE", "TRIES", "TIME", "TOOK", "NOTE"), rows, "No runs match.")
    if cut_short and len(found) > _RUNS_IN_TABLE:
        note(f"These are the newest {_RUNS_IN_TABLE}. --limit 0 lists all.")
    if where["job"] and not found:
        try:
            client.why(where["job"])
        except UnknownJob as error:
            note(str(error))
