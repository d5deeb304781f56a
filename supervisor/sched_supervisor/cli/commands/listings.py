"""`sched jobs`, `queues`, `workers` and `runs` each print a table, or its records as JSON."""

from itertools import chain
from typing import Any

import click

from sched_protocol.records import JobInfo, RunInfo
from sched_protocol.text import plural
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.looking import connect_or_read
from sched_supervisor.cli.options.selection import filter_options
from sched_supervisor.cli.options.types import count
from sched_supervisor.cli.output.json import json_option, print_array
from sched_supervisor.cli.output.text import note, paged_table, table
from sched_supervisor.cli.output.wording import (
    coming,
    in_zone,
    is_from_store,
    remark,
    requested_at,
    took,
    zone_name,
)
from sched_supervisor.cli.queries import fetch_outlooks, note_if_misspelt, run_pages
from sched_supervisor.formatting import relative, shown_state, size

_RUNS_IN_TABLE = 50


@click.command()
@json_option
def jobs(as_json: bool) -> None:
    """List the jobs, and when each runs next."""
    client = connect_or_read()
    found = client.jobs()
    if is_from_store():
        note("No worker is counted, and no slot fires until a supervisor serves.")
    if as_json:
        print_array(found)
        return
    outlooks = fetch_outlooks(client)
    rows = (
        (
            job.name,
            _state(job, is_paused=bool(outlooks.pause_of(job))),
            coming(outlooks.of_job(job)),
            job.runs["queued"],
            job.runs["failed"],
            _schedules(job),
        )
        for job in found
    )
    table(("JOB", "STATE", "NEXT", "QUEUED", "FAILED", "SCHEDULE"), rows, "There are no jobs.")
    for job in found:
        if job.runs["queued"] and not (job.workers or is_from_store()):
            note(f"No worker can run {job.name}, which has {plural(job.runs['queued'], 'run')} waiting.")


def _state(job: JobInfo, is_paused: bool) -> str:
    """It is one word for a script, and calls a job failing only if `sched health` does."""
    words = (
        [job.state] * (job.state in ("running", "cancelled"))
        + ["paused"] * is_paused
        + ["failing"] * job.is_failing
    )
    return ",".join(words) or ("idle" if job.state == "failed" else job.state)


def _schedules(job: JobInfo) -> str:
    in_code = [str(job.spec.schedule)] if job.spec.schedule and job.schedules else []
    added = job.schedules - len(in_code)
    counts = {"added": added, "paused": job.paused_schedules}
    return ", ".join(in_code + [f"{count:,} {word}" for word, count in counts.items() if count])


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
      sched runs --search a@example.org
      sched runs --job mail.send --json
    """
    client = connect_or_read()
    if as_json:
        found = print_array(chain.from_iterable(run_pages(client, where, limit or None)))
    else:
        pages = run_pages(client, where, _RUNS_IN_TABLE if limit is None else limit or None)
        headings = "RUN", "JOB", "STATE", "TRIES", f"TIME ({zone_name()})", "TOOK", "ARGUMENTS", "NOTE"
        found = paged_table(headings, (map(_run_row, page) for page in pages), "No runs match.")
        if limit is None and found == _RUNS_IN_TABLE:
            note(f"These are the newest {_RUNS_IN_TABLE}. --limit 0 lists all.")
    if not found:
        note_if_misspelt(client, where["job"])


def _run_row(run: RunInfo) -> tuple[object, ...]:
    when = in_zone(requested_at(run))
    return run.id, run.job, shown_state(run), run.attempts, when, took(run), run.arguments, remark(run)
