"""`sched backfill` makes up the slots of a past range."""

from datetime import datetime

import click

from sched_protocol.text import one_line, plural
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.selection import complete_job
from sched_supervisor.cli.options.types import INSTANT
from sched_supervisor.cli.output.json import json_option, print_array
from sched_supervisor.cli.output.text import say
from sched_supervisor.formatting import WITH_ZONE, local


@click.command()
@click.argument("job", shell_complete=complete_job)
@click.option("--from", "start", type=INSTANT, required=True, help="The start of the range, included.")
@click.option("--to", "end", type=INSTANT, required=True, help="Its end, included. It stops at the present.")
@click.option("--schedule", metavar="NAME", help="A stored schedule.  [default: the code's, or the only one]")
@click.option("--dry-run", is_flag=True, help="List the slots, and queue nothing.")
@json_option
def backfill(
    job: str, start: datetime, end: datetime, schedule: str | None, dry_run: bool, as_json: bool
) -> None:
    """Queue one run for each slot of a past range, in order.

    A slot gets a run even if it has had one. The runs go one at a time, unless the job has overlap="allow".

    \b
    Examples:
      sched backfill reports.nightly --from 2026-03-01T00:00Z --to 2026-03-31T23:59Z --dry-run
      sched backfill mail.digest --schedule tenant-7 --from '2026-03-02 local' --to '2026-03-07 local'
    """
    slots = connect(wait=True).backfill(job, start, end, schedule=schedule, dry_run=dry_run)
    if as_json:
        print_array(slots)
        return
    for slot in slots:
        say(f"  {local(slot.at, f'%a {WITH_ZONE}')}" + ("" if dry_run else f"  run {slot.run}"))
    if slots:
        say(one_line(f"{'Would queue' if dry_run else 'Queued'} {plural(len(slots), 'run')} of {job}."))
    else:
        say(one_line(f"{job} has no past slot in that range."))
