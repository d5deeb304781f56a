"""`sched cancel`, `retry` and `delete` change the runs that are named or selected."""

from typing import Any

import click

from sched_jobs import Client
from sched_protocol.requests import CHUNK, Action, ListRuns, Selector
from sched_protocol.text import plural
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.selection import filter_options, workflow_names
from sched_supervisor.cli.options.settings import together
from sched_supervisor.cli.options.types import RUN
from sched_supervisor.cli.output.exits import Failure
from sched_supervisor.cli.output.progress import progress_display
from sched_supervisor.cli.output.text import note, say
from sched_supervisor.cli.output.wording import first_few
from sched_supervisor.formatting import PAST_TENSE

_SHOWN = 5
_RULES: dict[Action, str] = {
    "cancel": "only queued and running runs can be cancelled",
    "retry": "only failed and cancelled runs can be retried",
    "delete": "a running run must be cancelled first, and a step stays while its workflow may need it",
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

    A workflow's steps are cancelled, and it may then clean up. A second cancel ends it at once.

    \b
    Examples:
      sched cancel 41 42
      sched cancel --job mail.send --state queued --dry-run
      sched cancel --limit-key tenant-7
    """
    _change("cancel", {}, **options)


@click.command()
@change_options
@click.option("--accept-changes", is_flag=True, help="Let a workflow that has diverged make its new calls.")
def retry(accept_changes: bool, **options: Any) -> None:
    """Queue failed and cancelled runs again.

    A workflow goes on from where it failed.

    \b
    Examples:
      sched retry 41
      sched retry --job mail.send --state failed --since 2h
    """
    _change("retry", {"accept_changes": accept_changes}, **options)


@click.command()
@change_options
def delete(**options: Any) -> None:
    """Remove runs from the history, queued ones too. It does not ask.

    \b
    Examples:
      sched delete 41
      sched delete --job mail.send --state failed --dry-run
    """
    _change("delete", {}, **options)


def _change(
    action: Action, how: dict[str, bool], runs: tuple[int | str, ...], dry_run: bool, **where: Any
) -> None:
    where = {name: value for name, value in where.items() if value is not None}
    if not runs and not where:
        raise click.UsageError(
            f"Name the runs to {action}, or select them by --job, --queue, --state, --since, --limit-key,"
            " --schedule or --parent."
        )
    client = connect(wait=True)
    rule = _RULES[action]
    verb = f"Would {action}" if dry_run else PAST_TENSE[action]
    with progress_display() as report:
        count = getattr(client, action)(
            *runs, dry_run=dry_run, progress=lambda count: report(f"{verb} {count:,} so far"), **how, **where
        )
    if "job" in where and not count:
        client.why(where["job"])  # A misspelt name raises, with a suggestion.
    say(f"{verb} {plural(count, 'run')}.")
    if action == "cancel" and count and not dry_run:
        _note_clean_ups(client, runs, where)
    named = set(runs)
    if count < len(named) and not where:
        if len(named) == 1:
            raise Failure(f"The state of run {runs[0]} is {client.show(runs[0]).state}, and {rule}.")
        raise Failure(f"That leaves out {plural(len(named) - count, 'run')}: {rule}.")


def _note_clean_ups(client: Client, named: tuple[int | str, ...], where: dict[str, Any]) -> None:
    """A workflow stays unfinished after its cancel, which would look as if that had failed."""
    workflows = workflow_names(client)
    if named:
        ids = tuple(client.get(run).id for run in named[:CHUNK])
        runs = [] if where else client.request(ListRuns(Selector(ids=ids))).runs
    else:
        filters: list[dict[str, Any]] = [
            {"job": job, "state": state} for job in workflows for state in ("queued", "running")
        ]
        fitting = [each | where for each in filters if where | each == each | where]
        runs = [run for each in fitting for run in client.runs(limit=_SHOWN + 1, **each)]
    if left := sorted({run.id for run in runs if run.job in workflows and not run.finished}):
        subject = (
            f"Run {left[0]} is a workflow"
            if len(left) == 1
            else f"Runs {first_few(left, _SHOWN)} are workflows"
        )
        note(f"{subject}, and may first run steps to clean up. A second cancel ends that at once.")
