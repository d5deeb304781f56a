"""The options that pick runs."""

from typing import get_args

import click

from sched_protocol.records import RunState

from .connection import complete_job, complete_queue
from .settings import together
from .types import SINCE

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
)
