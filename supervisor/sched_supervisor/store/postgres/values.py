"""Writes parameters as PostgreSQL reads them. The server infers their types from the statement."""

import struct
from collections.abc import Collection
from typing import Any

import msgspec
from psycopg.postgres import types

_TEXT, _BINARY = 0, 1
_ARRAY_HEAD = struct.Struct("!iiIii")  # dimensions, flags, element type, length, first index
_length = struct.Struct("!i").pack
_NULL = _length(-1)
_ELEMENT: dict[type, int] = {bytes: types["bytea"].oid, str: types["text"].oid}


def dump(value: Any) -> tuple[bytes | None, int]:
    """The value, and its format."""
    if isinstance(value, str):
        return _text(value), _BINARY
    if isinstance(value, int | float):
        return repr(value).encode(), _TEXT
    if value is None or isinstance(value, bytes):
        return value, _BINARY
    return _array(list(value))


def _array(values: Collection[Any]) -> tuple[bytes, int]:
    kind = next((type(value) for value in values if value is not None), None)
    if kind not in _ELEMENT:
        # Numbers, flags and nulls are spelt as in JSON.
        return b"{%b}" % msgspec.json.encode(values)[1:-1], _TEXT
    if kind is str:
        values = [value if value is None else _text(value) for value in values]
    elements = [_NULL if value is None else _length(len(value)) + value for value in values]
    return _ARRAY_HEAD.pack(1, 1, _ELEMENT[kind], len(values), 1) + b"".join(elements), _BINARY


def _text(text: str) -> bytes:
    """PostgreSQL's text cannot hold a NUL."""
    return text.replace("\0", r"\x00").encode(errors="backslashreplace")
