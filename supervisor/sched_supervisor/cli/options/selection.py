"""These options select runs, and complete the names of jobs and queues in a shell."""

from collections.abc import Callable
from typing import Any, get_args

import click

from sched_jobs import Client, SchedError
from sched_protocol.records import RunState

from .connection import connect
from .settings import together
from .types import SINCE

_COMPLETION_TIMEOUT = 0.5


def _completing(names: Callable[[Client], list[Any]]) -> Callable[..., list[str]]:
    def complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
        try:
            with ctx.scope(cleanup=False):
                found = names(connect(timeout=_COMPLETION_TIMEOUT))
        except (click.ClickException, SchedError, ValueError):
            return []
        return [item.name for item in found if item.name.startswith(typed) and item.name.isprintable()]

    return complete


complete_job = _completing(lambda client: client.jobs())
complete_queue = _completing(lambda client: client.queues())

filter_options = together(
    click.option("--job", metavar="NAME", shell_complete=complete_job, help="Only this job's runs."),
    click.option("--queue", metavar="NAME", shell_complete=complete_queue, help="Only this queue's runs."),
    click.option(
        "--state",
        type=click.Choice(get_args(RunState), case_sensitive=False),
        metavar="STATE",
        help=f"Only runs in this state: {', '.join(get_args(RunState))}.",
    ),
    click.option("--since", type=SINCE, help="Only recent runs: of the last 90m, say, or since a datetime."),
    click.option("--limit-key", metavar="KEY", help="Only runs with this limit key."),
    click.option("--schedule", metavar="NAME", help="Only this schedule's runs. The one in the code is ''."),
)
