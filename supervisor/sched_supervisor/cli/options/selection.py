"""These options select runs, and complete the names of jobs, queues and workflows in a shell."""

import re
from collections.abc import Callable
from typing import Any, get_args

import click

from sched_jobs import Client, SchedError
from sched_protocol.records import RunState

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
