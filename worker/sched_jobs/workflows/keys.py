"""A call is known by a key that equal arguments share, however they were written or ordered."""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from msgpack import ExtType, packb, unpackb

from sched_protocol.values import HAS_MARKERS, show_call
from sched_protocol.values.types import INSTANCE, SET_CODES

_SHORT_BYTES = 48
_DIGEST_BYTES = 16
_PREVIEW_CHARACTERS = 100
_may_be_unordered = re.compile(rb"[\x81-\x8f\xc1\xde\xdf]").search
"""A call without these bytes has no keywords, no dict with an item, and no set."""


class _Map(dict[Any, Any]):
    """The fields of an object that is a key must be hashable here."""

    __hash__ = object.__hash__  # type: ignore[assignment]


def key_of(call: bytes, names: Sequence[str] = ()) -> bytes:
    """`names` are those of the positional parameters. A short and plain call is its own key."""
    has_markers = call.startswith(HAS_MARKERS)
    if _may_be_unordered(call):
        call = _in_order(call[has_markers:], names)
    is_short = len(call) <= _SHORT_BYTES and not has_markers
    return call if is_short else blake2b(call, digest_size=_DIGEST_BYTES).digest()


def preview_of(call: bytes, key: bytes) -> str:
    return "" if key == call else show_call(call, _PREVIEW_CHARACTERS) or " "


def show(key: bytes, preview: str) -> str:
    return preview or show_call(key, _PREVIEW_CHARACTERS)


def _in_order(call: bytes, names: Sequence[str]) -> bytes:
    args, kwargs = unpackb(
        call,
        use_list=False,
        strict_map_key=False,
        unicode_errors="surrogatepass",
        list_hook=_order_items,
        object_pairs_hook=lambda pairs: _Map(sorted(pairs, key=lambda pair: repr(pair[0]))),
    )
    for name in names[len(args) :]:
        if name not in kwargs:
            break
        args += (kwargs.pop(name),)
    ordered: bytes = packb((args, kwargs), unicode_errors="surrogatepass")
    return ordered


def _order_items(items: Sequence[Any]) -> Any:
    """A set's order differs between processes. An object goes by the data that it was given.

    So its class can be renamed, and a Pydantic model can gain a field that has a default.
    """
    if items and type(marker := items[0]) is ExtType:
        if marker.code in SET_CODES:
            return marker, *sorted(items[1:], key=repr)
        if marker.code == INSTANCE.code:
            _, _, data, _, _, *unset = items
            return (
                _Map({k: v for k, v in data.items() if k not in unset})
                if unset and type(data) is _Map
                else data
            )
    return items
