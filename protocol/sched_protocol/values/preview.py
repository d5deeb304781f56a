"""A preview is the start of a value's repr, made at a cost that does not grow with the value."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sched_protocol.text import one_line

_BRACKETS: dict[type, Sequence[str]] = {
    list: "[]",
    tuple: "()",
    dict: "{}",
    set: "{}",
    frozenset: ("frozenset({", "})"),
}


def head(parts: Iterable[str], limit: int) -> str:
    """Join as many chunks as fit on one line of `limit` characters."""
    text = ""
    for chunk in parts:
        text += one_line(chunk)
        if len(text) > limit:
            return (text[: max(0, limit - 3)] + "...")[:limit]
    return text


def call_chunks(args: Sequence[Any], kwargs: dict[str, Any], limit: int) -> Iterator[str]:
    for index, value in enumerate(args):
        yield ", " if index else ""
        yield from chunks(value, limit)
    for index, (name, value) in enumerate(kwargs.items(), len(args)):
        yield f"{', ' if index else ''}{name[:limit]}="
        yield from chunks(value, limit)


def chunks(value: Any, limit: int) -> Iterator[str]:
    """A repr bit by bit, so that only the part that is shown is worked out."""
    kind = type(value)
    if kind in _BRACKETS and value:
        yield _BRACKETS[kind][0]
        for index, item in enumerate(value):
            yield ", " if index else ""
            yield from chunks(item, limit)
            if kind is dict:
                yield ": "
                yield from chunks(value[item], limit)
        yield ",)" if kind is tuple and len(value) == 1 else _BRACKETS[kind][1]
    elif kind is int and value.bit_length() > 2000:
        yield f"<an integer of {value.bit_length():,} bits>"
    else:
        yield repr(value[:limit] if kind in (str, bytes, bytearray) else value)
