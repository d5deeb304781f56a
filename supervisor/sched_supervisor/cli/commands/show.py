"""`sched show`."""

from textwrap import indent

import click

from sched_protocol import values
from sched_protocol.records import AttemptInfo, RunStatus
from sched_protocol.text import plural
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.types import RUN
from sched_supervisor.cli.output.json import json_option, print_json
from sched_supervisor.cli.output.text import facts, say
from sched_supervisor.cli.output.wording import in_full, local, progress, took

_VALUE_CHARACTERS = 2000
_PARENTS = 20


@click.command()
@click.argument("run", type=RUN)
@json_option
def show(run: int, as_json: bool) -> None:
    """Show a run: its arguments, result, attempts and tracebacks.

    Long values are cut. --json has them whole.
    """
    status = connect().show(run)
    if as_json:
        print_json(status)
        return
    result, parents = status.packed_result, status.waiting_for
    facts(
        {
            "Run": status.id,
            "Job": status.job,
            "State": status.state,
            "Arguments": values.show_call(status.packed_call, _VALUE_CHARACTERS),
            "Result": None if result is None else values.show(result, _VALUE_CHARACTERS),
            "Reason" if status.state == "skipped" else "Error": status.error,
            "Progress": progress(status.progress),
            "Queue": status.queue + (f", priority {status.priority}" if status.priority else ""),
            "Schedule": status.schedule,
            "Slot": _slots(status),
            "Waits for": ", ".join(map(str, parents[:_PARENTS])) + (", ..." if parents[_PARENTS:] else ""),
            "Enqueued": in_full(status.enqueued_at),
            "Due": in_full(status.due_at) if status.state == "queued" and not parents else None,
            "Finished": in_full(status.finished_at),
        }
    )
    for attempt in status.history:
        _show_attempt(attempt)


def _slots(status: RunStatus) -> str | None:
    if status.slots > 1:
        first, last = local(status.scheduled_for), local(status.last_slot)
        return f"{plural(status.slots, 'slot')}, from {first} to {last}"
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
    facts(pairs, indent="  ")
    if traceback:
        say(indent(traceback.rstrip(), "  "))
