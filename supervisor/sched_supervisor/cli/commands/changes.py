"""`sched cancel`, `retry` and `delete` change the runs that are named or selected."""

from typing import Any

import click

from sched_protocol.requests import Action
from sched_protocol.text import plural
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.selection import filter_options
from sched_supervisor.cli.options.settings import together
from sched_supervisor.cli.options.types import RUN
from sched_supervisor.cli.output.exits import Failure
from sched_supervisor.cli.output.progress import progress_display
from sched_supervisor.cli.output.text import say
from sched_supervisor.formatting import PAST_TENSE

_RULES: dict[Action, str] = {
    "cancel": "only queued and running runs can be cancelled",
    "retry": "only failed and cancelled runs can be retried",
    "delete": "a running run must be cancelled before it can be deleted",
}

change_options = together(
    click.argument("runs", nargs=-1, type=RUN, metavar="[RUN]..."),
    filter_options,
    click.option("--dry-run", is_flag=True, help="Only count the runs that it would change."),
)


@click.command()
@change_options
def cancel(**options: Any) -> None:
    """Drop queued runs, and stop running ones.

    \b
    Examples:
      sched cancel 41 42
      sched cancel --job mail.send --state queued --dry-run
      sched cancel --limit-key tenant-7
    """
    _change("cancel", **options)


@click.command()
@change_options
def retry(**options: Any) -> None:
    """Queue failed and cancelled runs again.

    \b
    Examples:
      sched retry 41
      sched retry --job mail.send --state failed --since 2h
    """
    _change("retry", **options)


@click.command()
@change_options
def delete(**options: Any) -> None:
    """Remove runs from the history, queued ones too. It does not ask.

    \b
    Examples:
      sched delete 41
      sched delete --job mail.send --state failed --dry-run
    """
    _change("delete", **options)


def _change(action: Action, runs: tuple[int | str, ...], dry_run: bool, **where: Any) -> None:
    where = {name: value for name, value in where.items() if value is not None}
    if not runs and not where:
        raise click.UsageError(
            f"Name the runs to {action}, or select them by --job, --queue, --state, --since, --limit-key"
            " or --schedule."
        )
    client = connect(wait=True)
    rule = _RULES[action]
    verb = f"Would {action}" if dry_run else PAST_TENSE[action]
    with progress_display() as report:
        count = getattr(client, action)(
            *runs, dry_run=dry_run, progress=lambda count: report(f"{verb} {count:,} so far"), **where
        )
    if "job" in where and not count:
        client.why(where["job"])  # A misspelt name raises, with a suggestion.
    say(f"{verb} {plural(count, 'run')}.")
    named = set(runs)
    if count < len(named) and not where:
        if len(named) == 1:
            raise Failure(f"The state of run {runs[0]} is {client.show(runs[0]).state}, and {rule}.")
        raise Failure(f"That leaves out {plural(len(named) - count, 'run')}: {rule}.")
