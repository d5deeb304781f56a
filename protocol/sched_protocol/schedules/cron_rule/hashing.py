"""`H` stands for a value that a job's name chooses, so that equal expressions fire at different times.

The choice must never change: another hash would move the slots of every job that has an `H`.
"""

import re

from .syntax import (
    DAY,
    FIELDS,
    HOUR,
    MINUTE,
    SECOND,
    SHORTEST_MONTH,
    WEEKDAY,
    Field,
    fields_of,
    place,
    values_of,
)

HASHED = re.compile(r"h(?:\((\w+-\w+)\))?(?:/([0-9]+))?", re.IGNORECASE)
"""Its groups are the range and the step."""
_HIGHEST = {DAY: SHORTEST_MONTH, WEEKDAY: 6}
"""Without a range, `H` chooses a day that every month has, and Sunday no more often than another weekday."""


def spread(expr: str, names: tuple[str, ...]) -> str:
    """The expression with a value for each `H`."""
    words = expr.split()
    if len(words) not in (5, 6) or (chosen := spread_words(words, names)) == words:
        return expr
    return " ".join(chosen).replace("?", "*")  # A weekday's number would be refused beside a "?".


def spread_words(words: list[str], names: tuple[str, ...]) -> list[str]:
    return [
        ",".join(_chosen(item, field, (*names, str(index))) for index, item in enumerate(word.split(",")))
        for field, word in fields_of(words)
    ]


def _chosen(item: str, field: Field, names: tuple[str, ...]) -> str:
    if not (match := HASHED.fullmatch(item)):
        return item
    bounds, step = match.groups()
    values = values_of((bounds or f"{field.low}-{_HIGHEST.get(field, field.high)}").lower(), field)
    if not values:
        raise ValueError(f"{place(item, field)} runs backwards: put the lower value first")
    if step and not 0 < int(step) <= len(values):
        raise ValueError(
            f"{place(item, field)} must have a step of 1 to {len(values)}, the size of its range"
        )
    starts = values[: int(step)] if step else values
    if field is DAY and starts[-1] > SHORTEST_MONTH:
        raise ValueError(
            f"{place(item, field)} could choose a day that some months lack: end its range at 28"
        )
    start = starts[_hash(field, names) % len(starts)]
    if not step:
        return str(start)
    # A step without an end keeps its pace when the clocks change, as `*/15` does.
    is_open = not bounds and field in (SECOND, MINUTE, HOUR)
    return f"{start}/{step}" if is_open else f"{start}-{values[-1]}/{step}"


def _hash(field: Field, names: tuple[str, ...]) -> int:
    """Each field has a hash of its own, so that `H H` reaches every minute of the day."""
    from hashlib import sha256

    text = "\0".join([str(FIELDS.index(field)), *names])
    return int.from_bytes(sha256(text.encode(errors="surrogatepass")).digest())
