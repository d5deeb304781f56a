"""Everything that `sched` prints passes through here, where users' text is made safe for a terminal."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import click

from sched_protocol.text import one_line, printable

_STYLED_ROWS = 1000
"""Rich takes about a millisecond a row."""
_GATHER_SECONDS = 0.3
"""Rows that come within this time are printed together, so that their columns line up."""
_LEAST_ARGUMENTS = 16
_LEAST_LAST = 24
_COLOURS = {
    **dict.fromkeys(("succeeded", "idle", "active"), "green"),
    **dict.fromkeys(("running", "busy"), "cyan"),
    **dict.fromkeys(
        ("paused", "skipped", "missed", "stopping", "cancelled", "booting", "draining"), "yellow"
    ),
    **dict.fromkeys(("failed", "failing"), "red"),
}


def say(text: str = "", newline: bool = True) -> None:
    click.echo(printable(text), nl=newline)


def note(text: str) -> None:
    """A remark for a person, kept out of what a script reads."""
    click.echo(printable(text), err=True)


def section(title: str, lines: Sequence[str], indent: str = "  ") -> None:
    """With no lines, it is left out."""
    if lines:
        say(f"\n{title}:")
    for line in lines:
        say(indent + one_line(line))


def labelled(pairs: Mapping[str, object], indent: str = "") -> None:
    """One labelled value a line. Those that are None or empty are left out."""
    shown = {label: value for label, value in pairs.items() if value not in (None, "")}
    width = max(map(len, shown), default=0) + 1
    for label, value in shown.items():
        say(f"{indent}{label + ':':<{width}}  {one_line(str(value))}")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """One line a row. A terminal gets colours, and cuts the last column to fit; a pipe gets all of it."""
    paged_table(headings, [rows], empty)


def paged_table(headings: Sequence[str], pages: Iterable[Iterable[Sequence[object]]], empty: str) -> int:
    """Like `table`, but it prints the rows as they come. Returns how many there were."""
    count = 0
    widths = [*map(len, headings)]
    for cells in _gathered(pages):
        is_first = not count
        count += len(cells)
        if sys.stdout.isatty() and count <= _STYLED_ROWS:
            from rich.cells import cell_len

            widths = _widened(widths, cells, cell_len)
            _styled(headings, cells, widths.copy(), is_first)
        else:
            widths = _widened(widths, cells, len)
            lines = [headings, *cells] if is_first else cells
            click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))
    if not count:
        note(empty)
    return count


def _gathered(pages: Iterable[Iterable[Sequence[object]]]) -> Iterator[list[list[str]]]:
    cells: list[list[str]] = []
    since = time.monotonic()
    for page in pages:
        cells += [[_cell(value) for value in row] for row in page]
        if cells and time.monotonic() >= since + _GATHER_SECONDS:
            yield cells
            cells, since = [], time.monotonic()
    if cells:
        yield cells


def _widened(widths: list[int], cells: list[list[str]], measure: Callable[[str], int]) -> list[int]:
    return [max(width, *map(measure, column)) for width, *column in zip(widths, *cells, strict=True)]


def _cell(value: object) -> str:
    return "-" if value is None or value == "" else one_line(str(value)).replace("\t", " ")


def _styled(headings: Sequence[str], cells: list[list[str]], widths: list[int], is_first: bool) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console()
    if "ARGUMENTS" in headings[:-1]:  # They get half of the room, or what the last column leaves.
        place = headings.index("ARGUMENTS")
        room = console.width - sum(widths[:-1]) - 2 * len(widths[:-1]) + widths[place]
        widths[place] = min(widths[place], max(room // 2, room - widths[-1], _LEAST_ARGUMENTS))
    # Names and ids are there to be copied, so a narrow window wraps the lines rather than cut those.
    fixed = sum(widths[:-1]) + 2 * len(widths[:-1])
    widths[-1] = min(widths[-1], max(console.width - fixed, _LEAST_LAST))
    console.width = max(console.width, fixed + widths[-1])
    grid = Table(box=None, pad_edge=False, header_style="", show_header=is_first)
    for heading, width in zip(headings, widths, strict=True):
        grid.add_column(Text.assemble((heading, "bold")), width=width, no_wrap=True)
    for row in cells:
        colours = (
            _COLOURS.get(text.rpartition(",")[2], "") if name == "STATE" else ""
            for name, text in zip(headings, row, strict=True)
        )
        grid.add_row(*map(Text, row, colours))  # Text, so that no markup is read
    with console.capture() as drawn:
        console.print(grid)
    click.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))  # Padding would wrap too.
