"""Arguments and results travel as bytes. A value arrives equal and of the same type, or is refused.

The exceptions arrive equal, as their plain type: a defaultdict, a subclass of str that is not an Enum, and
another library's zone with a fixed offset or an IANA key. Unpacking runs no code that the bytes name.
"""

from collections.abc import Collection, Sequence
from typing import Any

from msgpack import Packer, Unpacker, unpackb

from sched_protocol.errors import InvalidRequest
from sched_protocol.limits import META_BYTES, VALUE_BYTES
from sched_protocol.text import clip, quoted

from .encode import HIGHEST_INT, LOWEST_INT, TOO_LARGE, CannotEncode, Encoder
from .preview import call_chunks, chunks, head
from .types import BY_CODE, ExtensionType

_HAS_MARKERS = b"\xc1"
"""A prefix that msgpack never uses. Values without it are plain msgpack, and unpack with no hooks."""
_SMALL = 4096

# Making a packer costs more than using one. Popping and appending are atomic, so there is no lock to
# be caught by a fork or a signal handler.
_idle_packers: list[Packer] = []


class UnsupportedValue(TypeError, ValueError):
    """A value cannot be carried: its type is not supported, or it passes a limit."""


def pack(value: Any, what: str) -> bytes:
    """Pack a value. `what` names it in the error, such as "the result"."""
    if value is None:
        return b"\xc0"
    if _are_small_scalars((value,)):
        return _dump(value)
    encoder = Encoder()
    return _finish(encoder, _encode(encoder, value, what), what)


def pack_call(args: tuple[Any, ...], kwargs: dict[str, Any], names: Sequence[str] = ()) -> bytes:
    """Pack a call's arguments. `names` are those of the positional parameters, for the error."""
    for name in kwargs:
        if not isinstance(name, str):
            raise UnsupportedValue(f"the name of a keyword argument must be text, not {quoted(name)}")
    if _are_small_scalars((*args, *kwargs, *kwargs.values()) if kwargs else args):
        return _dump((args, kwargs))
    encoder = Encoder()
    positional = []
    for index, value in enumerate(args):
        what = f"argument {names[index]!r}" if index < len(names) else f"argument {index + 1}"
        positional.append(_encode(encoder, value, what))
    by_name = {name: _encode(encoder, value, f"argument {name!r}") for name, value in kwargs.items()}
    return _finish(encoder, (positional, by_name), "the list of arguments")


def unpack(data: bytes) -> Any:
    """Raises ValueError if `data` is not a packed value."""
    try:
        if data[0] == _HAS_MARKERS[0]:
            return _Decoder().load(data[1:])
        return _load(data, _refuse_marker, None)
    except Exception as error:  # Each carried type has its own ways to reject bad parts.
        cause = clip(str(error), 200) or type(error).__name__
        raise ValueError(f"cannot unpack the value: {cause}") from error


def unpack_call(data: bytes) -> tuple[Sequence[Any], dict[str, Any]]:
    """Raises ValueError if `data` is not a packed call."""
    call = unpack(data)
    if type(call) is list and len(call) == 2:
        args, kwargs = call
        if type(args) is list and type(kwargs) is dict and (not kwargs or set(map(type, kwargs)) == {str}):
            return args, kwargs
    raise ValueError("cannot unpack the value: it is not the arguments of a call")


def pack_meta(meta: dict[str, str] | None) -> bytes | None:
    """Pack a run's metadata. A run that has none stores and carries nothing."""
    if not meta:
        return None
    if len(data := _dump(meta)) > META_BYTES:
        raise InvalidRequest(f"meta takes {len(data):,} bytes, and the limit is {META_BYTES:,}")
    return data


def unpack_meta(data: bytes | None) -> dict[str, str]:
    return unpack(data) if data else {}


def _are_small_scalars(values: Collection[Any]) -> bool:
    """Whether these are safe to hand to msgpack as they are, which most arguments and results are."""
    for value in values:
        kind = type(value)
        if kind is str or kind is bytes:
            if len(value) > _SMALL:
                return False
        elif kind is int:
            if not LOWEST_INT <= value <= HIGHEST_INT:
                return False
        elif not (value is None or kind is float or kind is bool):
            return False
    return len(values) < 100


def _encode(encoder: Encoder, value: Any, what: str) -> Any:
    try:
        return encoder.encode(value)
    except CannotEncode as error:
        where = f" at {clip(error.path, 200)}" if error.path else ""
        raise UnsupportedValue(f"cannot carry {what}{where}: {error}") from None


def _finish(encoder: Encoder, encoded: Any, what: str) -> bytes:
    data = _HAS_MARKERS + _dump(encoded) if encoder.has_markers else _dump(encoded)
    if len(data) > VALUE_BYTES:
        raise UnsupportedValue(f"cannot carry {what}: {TOO_LARGE}")
    return data


def _dump(encoded: Any) -> bytes:
    try:
        packer = _idle_packers.pop()
    except IndexError:
        packer = Packer(unicode_errors="surrogatepass")
    data: bytes = packer.pack(encoded)
    if len(data) < 64 * _SMALL:  # A packer never gives back the buffer that it has grown.
        _idle_packers.append(packer)
    return data


def _load(data: bytes, on_marker: Any, on_array: Any) -> Any:
    if len(data) > _SMALL:
        # msgpack allocates the length that an array claims. A dry run proves the claims first.
        dry_run = Unpacker(max_buffer_size=VALUE_BYTES)
        dry_run.feed(data)
        dry_run.skip()
    return unpackb(
        data,
        strict_map_key=False,
        unicode_errors="surrogatepass",
        max_ext_len=0,
        ext_hook=on_marker,
        list_hook=on_array,
    )


def _refuse_marker(code: int, payload: bytes) -> None:
    raise ValueError(f"unexpected type code {code}")


class _Decoder:
    """A decoder undoes `Encoder`, for one value."""

    _unused_markers = 0

    def load(self, data: bytes) -> Any:
        value = _load(data, self._on_marker, self._on_array)
        if self._unused_markers:
            raise ValueError("a type code is out of place")
        return value

    def _on_marker(self, code: int, payload: bytes) -> ExtensionType | None:
        self._unused_markers += 1
        return BY_CODE.get(code)

    def _on_array(self, items: list[Any]) -> Any:
        if items and type(items[0]) is ExtensionType:
            self._unused_markers -= 1
            return items[0].join(items[1:])
        return items


def show(data: bytes, limit: int) -> str:
    """The repr of a packed value, on one line of at most `limit` characters. It never raises."""
    try:
        return head(chunks(unpack(data), limit), limit)
    except (ValueError, RecursionError) as error:
        return head([f"<{error}>"], limit)


def show_call(data: bytes, limit: int) -> str:
    """Like `show`, for a call's arguments as they would stand between its parentheses."""
    try:
        return head(call_chunks(*unpack_call(data), limit), limit)
    except (ValueError, RecursionError) as error:
        return head([f"<{error}>"], limit)
