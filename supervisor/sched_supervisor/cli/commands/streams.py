"""`sched logs` and `events`."""

from itertools import groupby, islice

import click

from sched_jobs import MISSED, Event
from sched_protocol import values
from sched_protocol.records import RUNS_CHANNEL
from sched_protocol.text import one_line
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.types import RUN, count
from sched_supervisor.cli.output.json import json_option, print_array, print_json
from sched_supervisor.cli.output.text import note, say

_DATA_CHARACTERS = 1000


@click.command()
@click.argument("run", type=RUN)
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run has finished.")
@json_option
def logs(run: int, follow: bool, as_json: bool) -> None:
    """Print what a run logged and printed.

    \b
    Example:
      sched logs -f "$(sched run reports.nightly)"
    """
    chunks = connect(patient=follow).logs(run, follow)
    if as_json:
        print_array(chunks)
        return
    for attempt, pieces in groupby(chunks, key=lambda chunk: chunk.attempt):
        if attempt > 1:
            note(f"--- attempt {attempt} ---")
        for piece in pieces:
            say(piece.text.replace("\r\n", "\n"), newline=False)
        if not piece.text.endswith("\n"):
            say()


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
    with connect(patient=True).events(channel, names=names) as subscription:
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
