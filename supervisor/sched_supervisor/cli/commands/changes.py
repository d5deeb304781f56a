"""`sched cancel`, `retry` and `delete` change the runs that are named or selected."""

import time
from typing import Any

import click

from sched_jobs import Client
from sched_jobs.client.queries import Plan
from sched_protocol.records import RunInfo
from sched_protocol.requests import CHUNK, Action, ListRuns, Selector
from sched_protocol.text import plural
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.selection import filter_options
from sched_supervisor.cli.options.settings import together
from sched_supervisor.cli.options.types import RUN
from sched_supervisor.cli.output.exits import Failure
from sched_supervisor.cli.output.progress import progress_display
from sched_supervisor.cli.output.text import note, say
from sched_supervisor.cli.output.wording import first_few
from sched_supervisor.cli.queries import workflow_names
from sched_supervisor.formatting import CHANGE_RULES, PAST_TENSE, shown_state

_SETTLE_SECONDS = 0.5
"""Most jobs end this soon after a cancel, and need not be reported as stopping."""
_POLL_SECONDS = 0.02
_DELETE_WARNING = "Queued runs that are deleted never run, and nor do the runs that follow them."

change_options = together(
    click.argument("runs", nargs=-1, type=RUN, metavar="[RUN]..."),
    filter_options,
    click.option("--dry-run", is_flag=True, help="Only count the runs that it would change."),
    click.option(
        "--ask", "-i", is_flag=True, help="Count the runs and ask. Then change those, and no others."
    ),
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
      sched retry --search tenant=7 --ask
    """
    _change("retry", {"accept_changes": accept_changes}, **options)


@click.command()
@change_options
def delete(**options: Any) -> None:
    """Remove runs from the history, queued ones too. It asks only with --ask.

    \b
    Examples:
      sched delete 41
      sched delete --job mail.send --state failed --dry-run
    """
    _change("delete", {}, **options)


def _change(
    action: Action, how: dict[str, bool], runs: tuple[int | str, ...], dry_run: bool, ask: bool, **where: Any
) -> None:
    where = {name: value for name, value in where.items() if value is not None}
    if not runs and not where:
        raise click.UsageError(
            f"Name the runs to {action}, or select them by --job, --queue, --state, --since, --limit-key,"
            " --schedule, --parent, --search or --error-group."
        )
    client = connect(wait=True)
    rule = CHANGE_RULES[action]
    verb = f"Would {action}" if dry_run else PAST_TENSE[action]
    plan = _confirmed(client, action, runs, how | where) if ask and not dry_run else None
    with progress_display() as report:

        def progress(count: int) -> None:
            report(f"{verb} {count:,} so far")

        if plan:
            count = client.apply(plan, progress=progress)
        else:
            count = getattr(client, action)(*runs, dry_run=dry_run, progress=progress, **how, **where)
    if "job" in where and not count:
        client.why(where["job"])  # A misspelt name raises, with a suggestion.
    if action == "cancel" and count and not dry_run:
        _report_cancel(client, count, plan.runs if plan else [client.get(run).id for run in runs], where)
    else:
        say(f"{verb} {plural(count, 'run')}.")
    if plan and count < len(plan.runs):
        note(f"That leaves out {plural(len(plan.runs) - count, 'run')}, which changed after the count.")
    named = set(runs)
    if count < len(named) and not where:
        if len(named) == 1:
            raise Failure(f"The state of run {runs[0]} is {shown_state(client.show(runs[0]))}, and {rule}.")
        raise Failure(f"That leaves out {plural(len(named) - count, 'run')}: {rule}.")


def _confirmed(client: Client, action: Action, runs: tuple[int | str, ...], how: dict[str, Any]) -> Plan:
    with progress_display() as report:
        plan = client.plan(action, *runs, progress=lambda count: report(f"Counted {count:,} so far"), **how)
    if plan.runs:
        if action == "delete" and how.get("state", "queued") == "queued":
            note(_DELETE_WARNING)
        question = f"{action.capitalize()} {plural(len(plan.runs), 'run')} ({first_few(plan.runs)})?"
        if not click.confirm(question, err=True):
            raise Failure("Nothing was changed.")
    return plan


def _report_cancel(client: Client, count: int, ids: list[int], where: dict[str, Any]) -> None:
    """A run may stay unfinished after its cancel, which would look as if that had failed."""
    workflows = workflow_names(client)
    stopping = _stopping(client, ids) if ids else _stopping_by_filter(client, where, workflows)
    deadline = time.monotonic() + _SETTLE_SECONDS
    while any(run.state == "running" for run in stopping) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        stopping = _stopping(client, [run.id for run in stopping])
    left = sorted(run.id for run in stopping)[:count]
    if count > len(left):
        say(f"Cancelled {plural(count - len(left), 'run')}.")
    if left:
        say(f"Stopping {plural(len(left), 'run')}: {first_few(left)}.")
    if any(run.job not in workflows for run in stopping):
        note("A running job has its stop_grace to end by itself, and is killed after that.")
    if cleaning := sorted(run.id for run in stopping if run.job in workflows):
        subject = (
            f"Run {cleaning[0]} is a workflow"
            if len(cleaning) == 1
            else f"Runs {first_few(cleaning)} are workflows"
        )
        note(f"{subject}, and may first run steps to clean up. A second cancel ends that at once.")


def _stopping(client: Client, ids: list[int]) -> list[RunInfo]:
    chunks = (tuple(ids[start : start + CHUNK]) for start in range(0, len(ids), CHUNK))
    runs = (run for chunk in chunks for run in client.request(ListRuns(Selector(ids=chunk))).runs)
    return [run for run in runs if run.is_stopping]


def _stopping_by_filter(client: Client, where: dict[str, Any], workflows: set[str]) -> list[RunInfo]:
    """A workflow that cleans up goes back and forth between the two states."""
    wanted = where.get("state")
    states = ["running"] if wanted == "running" else ["queued", "running"]
    filters: list[dict[str, Any]] = [where | {"state": state} for state in states]
    runs = {run.id: run for each in filters for run in client.runs(**each)}
    return [run for run in runs.values() if run.is_stopping and (wanted != "queued" or run.job in workflows)]
