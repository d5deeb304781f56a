"""A value of another type travels as the plain value that it equals, if there is one."""

import sys
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

from .types import extension_type

_COPIERS: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    list: list,
}


def plain_equal(value: Any) -> Any:
    """Returns None if no plain value equals it."""
    plain = _candidate(value)
    if plain is None or type(plain) is type(value):
        return None
    is_nan = type(plain) is float and plain != plain
    return plain if is_nan or value == plain else None


def _candidate(value: Any) -> Any:
    kind = type(value)
    if issubclass(kind, Enum):
        return value.value
    if (numpy := sys.modules.get("numpy")) and issubclass(kind, numpy.generic):
        item = value.item()
        # With a unit finer than Python's, a time becomes a bare number.
        return None if value.dtype.kind in "mM" and type(item) is int else item
    if issubclass(kind, Mapping):
        return dict(value.items())
    for base in kind.__mro__[1:]:
        if base in _COPIERS:
            return _COPIERS[base](value)
        if entry := extension_type(base):
            try:
                return entry.join([*entry.split(value)])
            except (ValueError, TypeError):  # pandas' NaT is a datetime with no date.
                return None
        if (base.__module__, base.__name__) == ("django.utils.functional", "Promise"):  # lazy text
            return str(value)
    return None
