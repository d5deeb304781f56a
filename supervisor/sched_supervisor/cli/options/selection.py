"""These options select runs, and complete the names of jobs, queues and workflows in a shell."""

import re
import time
from collections.abc import Callable, Iterator
from typing import Any, get_args

import click

from sched_jobs import Client, SchedError, UnknownJob
from sched_jobs.client.queries import check_supervisor_knows, read_selector
from sched_protocol.records import JobInfo, RunInfo, RunState
from sched_protocol.requests import CHUNK, ListRuns
from sched_supervisor.cli.output.text import note

from .connection import connect
from .settings import together
from .types import RUN, SINCE

_COMPLETION_TIMEOUT = 0.5
_OFFERED_RUNS = 50


def _completing(names: Callable[[Client, dict[str, Any]], list[str]]) -> Callable[..., list[str]]:
    """`names` gets the parameters that have been typed so far."""

    def complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
        try:
            with ctx.scope(cleanup=False):
                found = names(connect(timeout=_COMPLETION_TIMEOUT), ctx.params)
        except (click.ClickException, SchedError, ValueError):
            return []
        return [name for name in found if name.startswith(typed) and name.isprintable()]

    return complete


def run_pages(client: Client, where: dict[str, Any], limit: int | None = None) -> Iterator[list[RunInfo]]:
    """The runs as they are found, since a history can outgrow the memory. A search has empty pages too."""
    given = {name: value for name, value in where.items() if value is not None}
    selector = client._perform(read_selector(given, time.time()))
    client._perform(check_supervisor_knows(selector))
    cursor = None
    while limit != 0:
        page = client.request(ListRuns(selector, cursor, min(limit or CHUNK, CHUNK)))
        yield page.runs
        if (cursor := page.cursor) is None:
            return
        limit = limit and limit - len(page.runs)


def note_if_misspelt(client: Client, job: str | None) -> None:
    if job:
        try:
            client.why(job)
        except UnknownJob as error:
            note(str(error))


def paused_jobs(client: Client, jobs: list[JobInfo]) -> list[str]:
    """A job's state does not tell, as it is "running" while any of its runs is."""
    queues = {queue.name for queue in client.queues() if queue.paused}
    return [job.name for job in jobs if job.paused or job.spec.queue in queues]


def workflow_names(client: Client) -> set[str]:
    return {job.name for job in client.jobs() if job.spec.is_workflow}


def _waiting_workflows(client: Client, params: dict[str, Any]) -> list[str]:
    jobs = [job.name for job in client.jobs() if job.spec.is_workflow and job.runs["queued"]]
    return [str(run.id) for job in jobs for run in client.runs(job=job, state="queued", limit=_OFFERED_RUNS)]


def _awaited_message(client: Client, params: dict[str, Any]) -> list[str]:
    name = params["run"] and client.show(params["run"]).awaited_message
    return [name] if name and re.fullmatch(r"[\w.:/-]+", name) else []


complete_job = _completing(lambda client, _: [job.name for job in client.jobs()])
complete_queue = _completing(lambda client, _: [queue.name for queue in client.queues()])
complete_workflow = _completing(_waiting_workflows)
complete_message = _completing(_awaited_message)

origin_options = together(
    click.option("--job", metavar="NAME", shell_complete=complete_job, help="Only this job's runs."),
    click.option("--queue", metavar="NAME", shell_complete=complete_queue, help="Only this queue's runs."),
    click.option("--since", type=SINCE, help="Only recent runs: of the last 90m, say, or since a datetime."),
    click.option("--limit-key", metavar="KEY", help="Only runs with this limit key."),
    click.option("--schedule", metavar="NAME", help="Only this schedule's runs. The one in the code is ''."),
    click.option("--parent", type=RUN, shell_complete=complete_workflow, help="Only this workflow's steps."),
)
text_options = together(
    click.option(
        "--search", metavar="TEXT", help="Only runs with this in their arguments, metadata, keys or error."
    ),
    click.option(
        "--error-group", metavar="TEXT", help="Only runs with this error, as `sched failures` has it."
    ),
)
filter_options = together(
    origin_options,
    click.option(
        "--state",
        type=click.Choice(get_args(RunState), case_sensitive=False),
        metavar="STATE",
        help=f"Only runs in this state: {', '.join(get_args(RunState))}.",
    ),
    text_options,
)
