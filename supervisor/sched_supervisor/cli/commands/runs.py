"""`sched run` enqueues a run, and `sched find`, `show`, `logs` and `events` follow runs."""

from contextlib import suppress
from itertools import groupby, islice
from textwrap import indent
from typing import Any

import click

from sched_jobs import MISSED, Client, Event, Run, RunFailed, Unreachable
from sched_protocol import values
from sched_protocol.errors import InvalidRequest
from sched_protocol.records import RUNS_CHANNEL, AttemptInfo, MessageInfo, Progress, RunStatus
from sched_protocol.requests import ExplainRun, ListMessages
from sched_protocol.text import one_line, plural
from sched_supervisor.cli.options.call import TAKES_NEGATIVE_NUMBERS, call_argument, read_call, run_options
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.looking import connect_or_read
from sched_supervisor.cli.options.selection import complete_job
from sched_supervisor.cli.options.types import DURATION, INSTANT, RUN, count
from sched_supervisor.cli.output.exits import Failure
from sched_supervisor.cli.output.json import json_option, plain, print_array, print_json
from sched_supervisor.cli.output.progress import progress_display
from sched_supervisor.cli.output.text import labelled, note, say, section
from sched_supervisor.cli.output.wording import (
    first_few,
    in_full,
    is_from_store,
    progress,
    remark,
    took,
    zone_name,
)
from sched_supervisor.formatting import WITH_ZONE, awaited, between, duration, local, shown_state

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
                    text = ", ".join(
                        filter(None, [f"Run {status.id}: {shown_state(status)}", remark(status)])
                    )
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
    client = connect_or_read()
    status = client.show(run)
    tree = read_tree(client, status) if status.steps else None
    holds, messages = _circumstances(client, status)
    if as_json:
        print_json(plain(status) | {"tree": tree, "holds": holds, "messages": messages})
        return
    result = status.packed_result
    parents = status.waiting_for
    is_skipped = status.state == "skipped"
    labelled(
        {
            "Run": status.id,
            "Job": status.job,
            "State": shown_state(status)
            + ", as last stored" * (status.state == "running" and is_from_store()),
            "Step of": status.parent and f"run {status.parent}",
            "Arguments": values.show_call(status.packed_call, _VALUE_CHARACTERS),
            "Metadata": " ".join(f"{name}={text}" for name, text in status.meta.items()),
            "Result": None if result is None else values.show(result, _VALUE_CHARACTERS),
            "Reason" if is_skipped else "Error": status.error,
            "Progress": progress(status.progress),
            "Queue": status.queue + (f", priority {status.priority}" if status.priority else ""),
            "Timeout": status.timeout and duration(status.timeout),
            "Limit key": status.limit_key,
            "Unique key": status.unique,
            "Schedule": status.schedule,
            "Slot": _slots(status),
            "Waits for": awaited(status) or first_few(parents, _PARENTS_SHOWN),
            "Recorded" if is_skipped else "Enqueued": in_full(status.enqueued_at),
            "Due": in_full(status.due_at)
            if status.state == "queued" and not (parents or status.waits_for)
            else None,
            "Expires": None if status.attempts or is_skipped else in_full(status.expires_at),
            "Finished": None if is_skipped else in_full(status.finished_at),
        }
    )
    section("Now", holds)
    for attempt in status.history:
        _show_attempt(attempt)
    section("Messages", [f"{in_full(each.sent_at)}  {each.name}  {each.value}" for each in messages])
    section("Steps", [*tree_lines(tree, status.id)] if tree else [], indent="")


def _circumstances(client: Client, status: RunStatus) -> tuple[list[str], list[MessageInfo]]:
    """What holds the run, and the messages that were sent to it."""
    holds: list[str] = []
    messages: list[MessageInfo] = []
    with suppress(InvalidRequest):  # A supervisor of the first release knows neither request.
        if status.state == "queued" and is_from_store():
            holds = ["It cannot go on until a supervisor serves."]
        elif not (status.finished or is_from_store()):
            holds = client.request(ExplainRun(status.id))
        if status.is_workflow:
            messages = client.request(ListMessages(status.id))
    return holds, messages


def _slots(status: RunStatus) -> str | None:
    if status.slots > 1:
        first, last = local(status.scheduled_for), local(status.last_slot, WITH_ZONE)
        return f"{plural(status.slots, 'slot')}, from {first} to {last}"
    return in_full(status.scheduled_for)


def _show_attempt(attempt: AttemptInfo) -> None:
    say(f"\nAttempt {attempt.number}: {(attempt.ending or 'running').replace('_', ' ')}")
    traceback = attempt.traceback or ""
    pairs = {
        "Worker": attempt.worker,
        "Waited": attempt.due_at
        and attempt.started_at
        and duration(between(attempt.due_at, attempt.started_at)),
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
    client = connect_or_read(wait=follow)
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
    status = client.show(run)
    if status.state == "running" and is_from_store():
        note("The run had not finished, so the store may lack the last of its output.")
    if status.steps:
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
        note(
            f"Listening on the channel {one_line(channel)}." + f" Times are in {zone_name()}." * (not as_json)
        )
        for event in islice(subscription, limit):
            if as_json:
                print_json(event)
            else:
                say(one_line(local(event.at, "%H:%M:%S.%f")[:-3] + f"  {_describe(event)}"))


def _describe(event: Event) -> str:
    if event.event == MISSED:
        return f"missed {event.data['count'] or 'some'} events"
    source = f"run {event.run}  {event.job}" if event.run is not None else ""
    if event.channel == RUNS_CHANNEL and isinstance(data := event.data, dict):
        detail = data.get("error") or ""
    else:
        detail = values.show(event.packed_data, _DATA_CHARACTERS)
    return f"{event.event:<9}  {source}  {detail}".rstrip()
