"""Everything that `sched` prints passes through here, where users' text is made safe for a terminal."""

import sys
from collections.abc import Iterable, Mapping, Sequence

import click

from sched_protocol.text import one_line, printable

_STYLED_ROWS = 1000
"""Rich takes about a millisecond a row."""
_COLOURS = {
    **dict.fromkeys(("succeeded", "idle", "active"), "green"),
    **dict.fromkeys(("running", "busy"), "cyan"),
    **dict.fromkeys(("paused", "skipped", "cancelled", "booting", "draining"), "yellow"),
    "failed": "red",
}


def say(text: str = "", newline: bool = True) -> None:
    click.echo(printable(text), nl=newline)


def note(text: str) -> None:
    """A remark for a person, kept out of what a script reads."""
    click.echo(printable(text), err=True)


def labelled(pairs: Mapping[str, object], indent: str = "") -> None:
    """One labelled value a line. Those that are None or empty are left out."""
    shown = {label: value for label, value in pairs.items() if value not in (None, "")}
    width = max(map(len, shown), default=0) + 1
    for label, value in shown.items():
        say(f"{indent}{label + ':':<{width}}  {one_line(str(value))}")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """One line a row. A terminal gets colours, and cuts the last column to fit; a pipe gets all of it."""
    cells = [[_cell(value) for value in row] for row in rows]
    if not cells:
        note(empty)
    elif sys.stdout.isatty() and len(cells) <= _STYLED_ROWS:
        _styled(headings, cells)
    else:
        lines = [headings, *cells]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _cell(value: object) -> str:
    return "-" if value is None or value == "" else one_line(str(value)).replace("\t", " ")


def _styled(headings: Sequence[str], cells: list[list[str]]) -> None:
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console()
    widths = [max(map(cell_len, column)) for column in zip(headings, *cells, strict=True)]
    # Names and ids are there to be copied, so a narrow window wraps the lines rather than cut those.
    fixed = sum(widths[:-1]) + 2 * len(widths[:-1])
    widths[-1] = min(widths[-1], max(console.width - fixed, 24))
    console.width = max(console.width, fixed + widths[-1])
    grid = Table(box=None, pad_edge=False, header_style="")
    for heading, width in zip(headings, widths, strict=True):
        grid.add_column(Text.assemble((heading, "bold")), width=width, no_wrap=True)
    for row in cells:
        colours = (
            _COLOURS.get(text, "") if name == "STATE" else ""
            for name, text in zip(headings, row, strict=True)
        )
        grid.add_row(*map(Text, row, colours))  # Text, so that no markup is read
    with console.capture() as drawn:
        console.print(grid)
    click.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))  # Padding would wrap too.
