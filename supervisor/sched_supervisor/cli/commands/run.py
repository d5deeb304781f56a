"""`sched run`."""

from typing import Any

import click

from sched_jobs import Run, RunFailed, RunStatus
from sched_protocol.records import Progress
from sched_supervisor.cli.options.call import TAKES_NEGATIVE_NUMBERS, call_argument, read_call
from sched_supervisor.cli.options.connection import complete_job, complete_queue, connect
from sched_supervisor.cli.options.types import DURATION, INSTANT, RUN
from sched_supervisor.cli.output import wording
from sched_supervisor.cli.output.json import json_option, print_json
from sched_supervisor.cli.output.progress import meter
from sched_supervisor.cli.output.text import note, say

_REPORT_SECONDS = 0.25


@click.command(context_settings=TAKES_NEGATIVE_NUMBERS)
@click.argument("job", shell_complete=complete_job)
@call_argument
@click.option("--wait", is_flag=True, help="Wait, print the result as JSON, and fail if the run does.")
@click.option("--for", "scheduled_for", type=INSTANT, help="Make up this slot: the job sees it as its own.")
@click.option("--delay", type=DURATION, help="Start no sooner than this from now.")
@click.option("--at", type=INSTANT, help="Start no sooner than this.")
@click.option("--queue", metavar="NAME", shell_complete=complete_queue, help="Instead of the job's queue.")
@click.option("--priority", type=int, metavar="N", help="Higher goes first.")
@click.option("--timeout", type=DURATION, help="End an attempt that takes longer.")
@click.option("--unique", metavar="KEY", help="If a run with this key is queued, take that one.")
@click.option("--unique-for", type=DURATION, help="Likewise if one was enqueued this recently.")
@click.option("--limit-key", metavar="KEY", help="Apply the job's concurrency and rate to this key.")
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
    handle = connect(patient=True).using(**options).enqueue(job, *args, **kwargs)
    if wait:
        _print_outcome(_finished(handle), as_json)
    elif as_json:
        print_json(handle.status())
    else:
        say(str(handle.id))


def _finished(handle: Run[Any]) -> RunStatus:
    note(f"Enqueued run {handle.id}.")
    try:
        with meter() as report:
            while True:
                try:
                    return handle.wait(_REPORT_SECONDS)
                except TimeoutError:
                    status = handle.status()
                    amount = status.progress or Progress()
                    report(_situation(status), amount.done, amount.total)
    except KeyboardInterrupt:
        note(f"Run {handle.id} goes on. `sched cancel {handle.id}` ends it.")
        raise


def _situation(status: RunStatus) -> str:
    remark = wording.remark(status)
    return f"Run {status.id}: {status.state}{f', {remark}' if remark else ''}"


def _print_outcome(status: RunStatus, as_json: bool) -> None:
    if as_json:
        print_json(status)
    elif status.result is not None:
        print_json(status.result)
    if status.state != "succeeded":
        raise RunFailed(status)
    remark = f", but {status.error}" if status.error else "."
    note(f"Run {status.id} succeeded in {wording.took(status)}{remark}")
