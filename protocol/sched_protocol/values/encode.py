"""The encoder checks a value against the limits, and rewrites it in msgpack's own types.

msgpack's `strict_types` is not enough: it turns a bytearray into bytes, passes a user's ExtType through, and
has no limit on size. A carried type becomes an array that starts with an empty extension, its marker.
Nesting thus stays in msgpack's arrays, which it unpacks without recursion.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from enum import Enum
from typing import Any

from msgpack import ExtType
from msgspec import Struct

from sched_protocol.limits import MIB, VALUE_BYTES, VALUE_DEPTH
from sched_protocol.text import quoted

from .plain import plain_equal
from .types import BY_CODE, INSTANCE, Instance, extension_type

TOO_LARGE = (
    f"it is larger than the limit of {VALUE_BYTES // MIB} MiB; store it elsewhere and pass a reference"
)
LOWEST_INT = -(2**63)
HIGHEST_INT = 2**64 - 1

MARKS_OF_FIELDS = ("__dataclass_fields__", "__attrs_attrs__", "__struct_fields__", "__pydantic_fields__")
"""A class with one of these attributes has fields, by which it can travel."""

_MARKERS = {code: ExtType(code, b"") for code in BY_CODE}


class CannotEncode(Exception):
    """A value cannot travel. `path` leads to the part at fault, such as "['rows'][3]"."""

    path = ""


class Encoded(Struct):
    """This is a value that an encoder has rewritten already, to be put into a message as it is."""

    parts: Any
    size: int


Lower = Callable[[Any], Any]
"""It gives what travels for a value whose type is not plain, or None if it knows no way."""


class _InstanceParts(tuple[Any, ...]):
    """A frozen object may be a key, though the dict of its fields cannot."""

    __hash__ = object.__hash__


class Encoder:
    """An encoder makes one pass over the values of one message."""

    __slots__ = ("_done", "_lower", "_room", "has_markers")

    def __init__(self, lower: Lower | None = None) -> None:
        self._lower = lower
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
        if depth >= VALUE_DEPTH and isinstance(value, list | dict | tuple | set | frozenset | Instance):
            raise CannotEncode(f"it is nested more than {VALUE_DEPTH} deep")
        if kind is list:
            return self._encode_items(value, value, depth + 1)
        if kind is dict or kind is defaultdict:
            self._charge(2 * len(value))
            return self._encode_entries(value, depth + 1)
        if kind is Instance:
            self.has_markers = True
            parts = self._encode_items(INSTANCE.split(value), value, depth + 1)
            return _InstanceParts((_MARKERS[INSTANCE.code], *parts))
        if kind is Encoded:
            self.has_markers = True
            self._charge(value.size)
            return value.parts
        if entry := extension_type(kind):
            self.has_markers = True
            try:
                split = entry.split(value)
            except ValueError as error:
                raise CannotEncode(str(error)) from None
            return (_MARKERS[entry.code], *self._encode_items(split, value, depth + 1))
        if self._lower and (lowered := self._lower(value)) is not None:
            return self.encode(lowered, depth)
        if (plain := plain_equal(value)) is not None:
            return self.encode(plain, depth)
        raise CannotEncode(f"{kind.__qualname__} is not a supported type; {_advice(kind)}")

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


def _advice(kind: type) -> str:
    if hasattr(kind, "get_secret_value"):
        return "arguments and results are stored and shown, so look the secret up in the job"
    if issubclass(kind, Enum) or any(hasattr(kind, name) for name in MARKS_OF_FIELDS):
        return (
            f"it travels only where the job's annotation names {kind.__name__} itself, imported at run time. "
            "A Client, Fail and an event take its plain data"
        )
    return "pass plain data, such as an id, a list or a dict, or annotate it and use register_type"
