"""The encoder checks a value against the limits, and rewrites it in msgpack's own types.

msgpack's `strict_types` is not enough: it turns a bytearray into bytes, passes a user's ExtType through, and
has no limit on size. A carried type becomes an array that starts with an empty extension, its marker.
Nesting thus stays in msgpack's arrays, which it unpacks without recursion.
"""

from collections import defaultdict
from collections.abc import Collection
from enum import Enum
from typing import Any

from msgpack import ExtType

from sched_protocol.limits import MIB, VALUE_BYTES, VALUE_DEPTH
from sched_protocol.text import quoted

from .types import BY_CODE, extension_type

TOO_LARGE = (
    f"it is larger than the limit of {VALUE_BYTES // MIB} MiB; store it elsewhere and pass a reference"
)
LOWEST_INT = -(2**63)
HIGHEST_INT = 2**64 - 1

_MARKERS = {code: ExtType(code, b"") for code in BY_CODE}


class CannotEncode(Exception):
    """A value cannot travel. `path` leads to the part at fault, such as "['rows'][3]"."""

    path = ""


class Encoder:
    """An encoder makes one pass over the values of one message."""

    __slots__ = ("_done", "_room", "has_markers")

    def __init__(self) -> None:
        self.has_markers = False
        # Charged no more than a value will take, so that the walk stops early but never wrongly.
        self._room = VALUE_BYTES
        # A part that is referred to many times is walked once. Holding it keeps its id from being reused.
        self._done: dict[int, tuple[Any, Any, int, int] | None] = {}

    def encode(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind is str or kind is bytes:
            self._charge(len(value))
        elif kind is float:
            self._charge(8)
        elif not (value is None or kind is bool or (kind is int and LOWEST_INT <= value <= HIGHEST_INT)):
            return self._encode_once(value, depth)
        return value

    def _charge(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise CannotEncode(TOO_LARGE)

    def _encode_once(self, value: Any, depth: int) -> Any:
        key = id(value)
        if key in self._done:
            done = self._done[key]
            if done is None:
                raise CannotEncode("it contains itself")
            _, encoded, size, checked_depth = done
            if depth <= checked_depth:
                self._charge(size)
                return encoded
        self._done[key] = None
        room = self._room
        encoded = self._encode_compound(value, depth)
        self._done[key] = value, encoded, room - self._room, depth
        return encoded

    def _encode_compound(self, value: Any, depth: int) -> Any:
        kind: Any = type(value)
        if depth >= VALUE_DEPTH and isinstance(value, list | dict | tuple | set | frozenset):
            raise CannotEncode(f"it is nested more than {VALUE_DEPTH} deep")
        if kind is list:
            return self._encode_items(value, value, depth + 1)
        if kind is dict or kind is defaultdict:
            self._charge(2 * len(value))
            return self._encode_entries(value, depth + 1)
        if entry := extension_type(kind):
            self.has_markers = True
            try:
                parts = entry.split(value)
            except ValueError as error:
                raise CannotEncode(str(error)) from None
            return (_MARKERS[entry.code], *self._encode_items(parts, value, depth + 1))
        if isinstance(value, str) and not isinstance(value, Enum) and kind.__eq__ is str.__eq__:
            return self.encode(str.__str__(value))  # Such as the SafeString that a Django template renders.
        raise CannotEncode(f"{kind.__qualname__} is not a supported type; {_advice(value)}")

    def _encode_items(self, items: Collection[Any], owner: Any, depth: int) -> list[Any]:
        self._charge(len(items))
        encoded: list[Any] = []
        try:
            for item in items:
                encoded.append(self.encode(item, depth))
        except CannotEncode as error:
            if isinstance(owner, list | tuple):
                error.path = f"[{len(encoded)}]{error.path}"
            raise
        return encoded

    def _encode_entries(self, entries: dict[Any, Any], depth: int) -> dict[Any, Any]:
        encoded = {}
        for key, item in entries.items():
            encoded_key = self.encode(key, depth)
            try:
                encoded[encoded_key] = self.encode(item, depth)
            except CannotEncode as error:
                error.path = f"[{quoted(key)}]{error.path}"
                raise
        return encoded


def _advice(value: Any) -> str:
    if isinstance(value, Enum):
        return "pass its .value"
    if hasattr(type(value), "__dataclass_fields__"):
        return "pass dataclasses.asdict() of it"
    for base in type(value).__mro__[1:]:
        if base in (dict, list, str, bytes, float) or extension_type(base):
            return f"convert it to a plain {base.__name__}"
    return "pass plain data, such as an id, a list or a dict"
