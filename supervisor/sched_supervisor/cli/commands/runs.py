"""`sched run` enqueues a run, and `sched find`, `show`, `logs` and `events` follow runs."""

from itertools import groupby, islice
from textwrap import indent
from typing import Any

import click

from sched_jobs import MISSED, Event, Run, RunFailed, Unreachable
from sched_protocol import values
from sched_protocol.records import RUNS_CHANNEL, AttemptInfo, Progress, RunStatus
from sched_protocol.text import one_line, plural
from sched_supervisor.cli.options.call import TAKES_NEGATIVE_NUMBERS, call_argument, read_call, run_options
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.selection import complete_job
from sched_supervisor.cli.options.types import DURATION, INSTANT, RUN, count
from sched_supervisor.cli.output.exits import Failure
from sched_supervisor.cli.output.json import json_option, plain, print_array, print_json
from sched_supervisor.cli.output.progress import progress_display
from sched_supervisor.cli.output.text import labelled, note, say
from sched_supervisor.cli.output.wording import first_few, in_full, progress, remark, took
from sched_supervisor.formatting import awaited, local

from .step_tree import read_tree, tree_lines

_REPORT_SECONDS = 0.25
_VALUE_CHARACTERS = 2000
_PARENTS_SHOWN = 20
_DATA_CHARACTERS = 1000


@click.command(context_settings=TAKES_NEGATIVE_NUMBERS)
@click.argument("job", shell_complete=complete_job)
@call_argument
@click.option("--wait", is_flag=True, help="Wait, print the result as JSON, and fail if the run does.")
@click.option("--for", "scheduled_for", type=INSTANT, help="Make up this slot: the job sees it as its own.")
@click.option("--delay", type=DURATION, help="Start no sooner than this from now.")
@click.option("--at", type=INSTANT, help="Start no sooner than this.")
@run_options
@click.option("--unique", metavar="KEY", help="If a run with this key is queued, take that one.")
@click.option("--unique-for", type=DURATION, help="Likewise if one was enqueued this recently.")
@click.option("--debounce", type=DURATION, help="With --unique: start after this long with no enqueue.")
@click.option("--debounce-max", type=DURATION, help="Or after this long.  [default: ten times --debounce]")
@click.option("--after", type=RUN, multiple=True, help="A run that must succeed first. Repeatable.")
@json_option
def run(job: str, arguments: tuple[str, ...], wait: bool, as_json: bool, **options: Any) -> None:
    """Enqueue a run of a job, and print its id.

    A DATETIME has an offset, or is followed by a zone's name or the word "local".

    \b
    Examples:
      sched run mail.send '"a@example.org"' --wait
      sched run images.resize 42 size='[640, 480]' --delay 5m
      sched run reports.nightly --for '2030-01-31 02:30 Europe/Berlin'
    """
    args, kwargs = read_call(arguments)
    handle = connect(wait=True).using(**options).enqueue(job, *args, **kwargs)
    if wait:
        _print_outcome(_wait_with_progress(handle), as_json)
    elif as_json:
        print_json(handle.status())
    else:
        _print_id(handle)


def _print_id(handle: Run[Any]) -> None:
    try:
        say(str(handle.id))
    except Unreachable:
        note("No supervisor has answered, so the run waits in the inbox. Commands take this as its id:")
        say(handle.ref)


def _wait_with_progress(handle: Run[Any]) -> RunStatus:
    note(f"Enqueued run {handle.id}.")
    try:
        with progress_display() as report:
            while True:
                try:
                    return handle.wait(_REPORT_SECONDS)
                except TimeoutError:
                    status = handle.status()
                    amount = status.progress or Progress()
                    text = ", ".join(filter(None, [f"Run {status.id}: {status.state}", remark(status)]))
                    report(text, amount.done, amount.total)
    except KeyboardInterrupt:
        note(f"Run {handle.id} goes on. `sched cancel {handle.id}` ends it.")
        raise


def _print_outcome(status: RunStatus, as_json: bool) -> None:
    if as_json:
        print_json(status)
    elif status.result is not None:
        print_json(status.result)
    if status.state != "succeeded":
        raise RunFailed(status)
    ending = f", but {status.error}" if status.error else "."
    note(f"Run {status.id} succeeded in {took(status)}{ending}")


@click.command()
@click.argument("job", shell_complete=complete_job)
@click.argument("key")
@json_option
def find(job: str, key: str, as_json: bool) -> None:
    """Print the id of a job's newest run with a unique key.

    \b
    Example:
      sched show "$(sched find search.reindex product-7)"
    """
    client = connect()
    if (handle := client.find(job, key)) is None:
        client.why(job)  # A misspelt name raises, with a suggestion.
        raise Failure(f"No run of {job} in the history has that unique key.")
    if as_json:
        print_json(handle.status())
    else:
        say(str(handle.id))


@click.command()
@click.argument("run", type=RUN)
@json_option
def show(run: int | str, as_json: bool) -> None:
    """Show a run: its arguments, result, attempts and tracebacks.

    Long values are cut. --json has them whole. A workflow's steps are shown as a tree.
    """
    client = connect()
    status = client.show(run)
    tree = read_tree(client, status) if status.steps else None
    if as_json:
        print_json(plain(status) | {"tree": tree})
        return
    result = status.packed_result
    parents = status.waiting_for
    labelled(
        {
            "Run": status.id,
            "Job": status.job,
            "State": status.state,
            "Step of": status.parent and f"run {status.parent}",
            "Arguments": values.show_call(status.packed_call, _VALUE_CHARACTERS),
            "Metadata": " ".join(f"{name}={text}" for name, text in status.meta.items()),
            "Result": None if result is None else values.show(result, _VALUE_CHARACTERS),
            "Reason" if status.state == "skipped" else "Error": status.error,
            "Progress": progress(status.progress),
            "Queue": status.queue + (f", priority {status.priority}" if status.priority else ""),
            "Limit key": status.limit_key,
            "Unique key": status.unique,
            "Schedule": status.schedule,
            "Slot": _slots(status),
            "Waits for": awaited(status) or first_few(parents, _PARENTS_SHOWN),
            "Enqueued": in_full(status.enqueued_at),
            "Due": in_full(status.due_at)
            if status.state == "queued" and not (parents or status.waits_for)
            else None,
            "Expires": None if status.attempts or status.state == "skipped" else in_full(status.expires_at),
            "Finished": in_full(status.finished_at),
        }
    )
    for attempt in status.history:
        _show_attempt(attempt)
    if tree:
        say("\nSteps:")
        for line in tree_lines(tree, status.id):
            say(one_line(line))


def _slots(status: RunStatus) -> str | None:
    if status.slots > 1:
        return (
            f"{plural(status.slots, 'slot')}, from {local(status.scheduled_for)} to {local(status.last_slot)}"
        )
    return in_full(status.scheduled_for)


def _show_attempt(attempt: AttemptInfo) -> None:
    say(f"\nAttempt {attempt.number}: {(attempt.ending or 'running').replace('_', ' ')}")
    traceback = attempt.traceback or ""
    pairs = {
        "Worker": attempt.worker,
        "Started": in_full(attempt.started_at),
        "Took": took(attempt),
        "Error": None if attempt.error and attempt.error in traceback else attempt.error,
    }
    labelled(pairs, indent="  ")
    if traceback:
        say(indent(traceback.rstrip(), "  "))


@click.command()
@click.argument("run", type=RUN)
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run has finished.")
@json_option
def logs(run: int | str, follow: bool, as_json: bool) -> None:
    """Print what a run logged and printed.

    \b
    Example:
      sched logs -f "$(sched run reports.nightly)"
    """
    client = connect(wait=follow)
    chunks = client.logs(run, follow)
    if as_json:
        print_array(chunks)
        return
    for attempt, of_attempt in groupby(chunks, key=lambda chunk: chunk.attempt):
        if attempt > 1:
            note(f"--- attempt {attempt} ---")
        for chunk in of_attempt:
            say(chunk.text.replace("\r\n", "\n"), newline=False)
        if not chunk.text.endswith("\n"):
            say()
    if client.show(run).steps:
        note(f"Each of its steps has output of its own. `sched show {run}` lists them.")


@click.command()
@click.argument("channel", default=RUNS_CHANNEL)
@click.option("--name", "names", metavar="EVENT", multiple=True, help="Only events of this name. Repeatable.")
@click.option("--limit", "-n", type=count(1), help="Exit after this many.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def events(channel: str, names: tuple[str, ...], limit: int | None, as_json: bool) -> None:
    """Print events as they happen.

    With no CHANNEL, they are the life cycle of runs. Jobs emit on any other.

    \b
    Examples:
      sched events --name failed
      sched events day:2030-01-31 --json
    """
    with connect(wait=True).events(channel, names=names) as subscription:
        note(f"Listening on the channel {one_line(channel)}.")
        for event in islice(subscription, limit):
            if as_json:
                print_json(event)
            else:
                say(one_line(f"{event.at.astimezone():%H:%M:%S.%f}"[:-3] + f"  {_describe(event)}"))


def _describe(event: Event) -> str:
    if event.event == MISSED:
        return f"missed {event.data['count'] or 'some'} events"
    source = f"run {event.run}  {event.job}" if event.run is not None else ""
    if event.channel == RUNS_CHANNEL and isinstance(data := event.data, dict):
        detail = data.get("error") or ""
    else:
        detail = values.show(event.packed_data, _DATA_CHARACTERS)
    return f"{event.event:<9}  {source}  {detail}".rstrip()
