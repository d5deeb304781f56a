"""`sched failures` groups the failed runs by their error."""

from datetime import datetime
from shlex import quote
from typing import Any

import click

from sched_protocol.durations import format_duration
from sched_protocol.records import FailureGroup
from sched_protocol.text import one_line, plural
from sched_supervisor.cli.options.looking import connect_or_read
from sched_supervisor.cli.options.selection import origin_options, text_options
from sched_supervisor.cli.options.types import count
from sched_supervisor.cli.output.json import json_option, print_array
from sched_supervisor.cli.output.progress import progress_display
from sched_supervisor.cli.output.text import labelled, note, say
from sched_supervisor.cli.output.wording import in_full
from sched_supervisor.cli.queries import note_if_misspelt

_GROUPS_SHOWN = 10


@click.command()
@origin_options
@text_options
@click.option(
    "--limit",
    "-n",
    type=count(0),
    help=f"At most this many groups; 0 for all.  [default: {_GROUPS_SHOWN}, or all with --json]",
)
@json_option
def failures(limit: int | None, as_json: bool, **where: Any) -> None:
    """Group the failed runs by job and error, the latest first.

    Errors that differ only in their numbers, ids and quotations are one group.

    \b
    Examples:
      sched failures --since 1d
      sched retry --state failed --job mail.send --error-group 'TimeoutError: no reply in …' --ask
    """
    client = connect_or_read()
    with progress_display() as report:
        report("Grouping the failed runs")
        groups = client.failures(**where)
    shown = groups[: _GROUPS_SHOWN if limit is None and not as_json else limit or None]
    if as_json:
        print_array(shown)
    elif not groups:
        note("No failed runs match.")
    else:
        for group in shown:
            _show(group, where)
        if len(shown) < len(groups):
            note(f"These are the latest {len(shown):,} of {len(groups):,} groups. --limit 0 lists all.")
        note("To delete a group, write `delete` for `retry`. `sched runs` takes the same filters.")
    if not groups:
        note_if_misspelt(client, where["job"])


def _show(group: FailureGroup, where: dict[str, Any]) -> None:
    say(one_line(f"{plural(group.count, 'run')} of {group.job}: {group.error_group}"))
    filters = {"state": "failed"} | where | {"job": group.job, "error_group": group.error_group}
    flags = (
        f"--{name.replace('_', '-')} {_word(value)}" for name, value in filters.items() if value is not None
    )
    error = group.error.partition("\n")[0]
    pairs = {
        "First": in_full(group.first_at) if group.count > 1 else None,
        "Last": f"{in_full(group.last_at)}, run {group.run}",
        "Error": None if error == group.error_group else error,
        "Retry": f"sched retry {' '.join(flags)} --ask",
    }
    labelled(pairs, indent="  ")
    say()


def _word(value: object) -> str:
    """A filter's value as a shell takes it, even if it has characters that cannot be printed."""
    if isinstance(value, datetime):
        return value.isoformat()
    text = format_duration(value) if isinstance(value, float) else str(value)
    if text.isprintable():
        return quote(text)
    escapes = "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}"
        for byte in text.encode(errors="surrogateescape")
    )
    return f"$'{escapes}'"
