"""These types travel beside msgpack's own, each as a code and a few parts.

The codes are stored: add to them, and never renumber them.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import date, datetime, time, timedelta, timezone
from importlib import import_module
from typing import Any, NamedTuple

from msgspec import Struct

from sched_protocol.schedules.zones import zone, zone_name


class ExtensionType(NamedTuple):
    code: int
    split: Callable[[Any], Collection[Any]]
    """Raises ValueError, with the reason, for an instance that cannot travel."""
    join: Callable[[list[Any]], Any]


class Instance(Struct, eq=False):
    """This stands for an object of a user's class. Without the job's code, it is read as its `data` alone."""

    name: str
    """It tells apart the classes that an annotation allows. Nothing is ever imported by it."""
    data: Any
    digests: bytes = b""
    """There is one for each key of the data, which shows whether its field is still declared as it was."""
    has_rivals: bool = False
    """Whether it was sent under a union of several classes."""
    unset: Sequence[str] = ()
    """The fields of a Pydantic model that took their defaults."""


INSTANCE = ExtensionType(
    16,
    lambda value: (value.name, value.data, value.digests, value.has_rivals, *value.unset),
    lambda parts: Instance(parts[0], parts[1], parts[2], parts[3], parts[4:]),
)


def without_instances(value: Any, is_key: bool = False) -> Any:
    """Put each Instance's data in its place. As a key or in a set, a dict of fields becomes their pairs."""
    kind = type(value)
    if kind is Instance:
        return without_instances(value.data, is_key)
    if isinstance(value, dict):
        pairs = [(without_instances(key, True), without_instances(v, is_key)) for key, v in value.items()]
        return tuple(pairs) if is_key else kind(dict(pairs))
    if kind in (set, frozenset):
        return (frozenset if is_key else kind)(without_instances(item, True) for item in value)
    if kind in (list, tuple):
        return (tuple if is_key else kind)(without_instances(item, is_key) for item in value)
    return value


def extension_type(kind: type) -> ExtensionType | None:
    """Look a type up by name, so that its module need not be imported for programs that do not use it."""
    return _BY_NAME.get((kind.__module__.partition(".")[0], kind.__qualname__))


def _in_known_zone(value: datetime) -> datetime:
    """A zone of pytz or dateutil becomes the ZoneInfo that agrees with it, or else the offset that it has."""
    tz = value.tzinfo
    if tz is None or getattr(tz, "key", None) or tz.utcoffset(None) is not None:
        return value
    if (name := getattr(tz, "zone", None)) and (named := value.replace(tzinfo=zone(name))) == value:
        return named
    offset = value.utcoffset()
    return value.replace(tzinfo=None if offset is None else timezone(offset))


def _split_time(value: time | datetime) -> tuple[Any, ...]:
    return value.hour, value.minute, value.second, value.microsecond, value.fold, *_split_zone(value.tzinfo)


def _join_time(parts: list[Any]) -> time:
    hour, minute, second, microsecond, fold, *tz = parts
    return time(hour, minute, second, microsecond, _join_zone(tz), fold=fold)


def _split_zone(tz: Any) -> tuple[Any, ...]:
    """Nothing if naive, a name for a ZoneInfo, or an offset in microseconds and perhaps its label."""
    if tz is None:
        return ()
    if getattr(tz, "key", None):
        return (zone_name(tz),)
    offset = tz.utcoffset(None)
    if offset is None:
        raise ValueError(f"its zone is a {type(tz).__name__} with no IANA name; use ZoneInfo('Area/City')")
    microseconds = offset // timedelta.resolution
    label = tz.tzname(None)
    return (microseconds,) if label in (None, timezone(offset).tzname(None)) else (microseconds, label)


def _join_zone(parts: list[Any]) -> Any:
    if not parts:
        return None
    if isinstance(parts[0], str):
        return zone(*parts)
    return timezone(timedelta(microseconds=parts[0]), *parts[1:])


def _as_text(module: str, name: str, code: int) -> dict[tuple[str, str], ExtensionType]:
    def join(parts: list[Any]) -> Any:
        return getattr(import_module(module), name)("".join(parts))

    return {(module, name): ExtensionType(code, lambda value: (str(value),), join)}


_BY_NAME = {
    ("builtins", "tuple"): ExtensionType(1, lambda value: value, tuple),
    ("builtins", "set"): ExtensionType(2, lambda value: value, set),
    ("builtins", "frozenset"): ExtensionType(3, lambda value: value, frozenset),
    ("builtins", "int"): ExtensionType(
        4,
        lambda value: (value.to_bytes(value.bit_length() // 8 + 1, signed=True),),
        lambda parts: int.from_bytes(b"".join(parts), signed=True),
    ),
    ("builtins", "bytearray"): ExtensionType(5, lambda value: (bytes(value),), bytearray().join),
    ("datetime", "date"): ExtensionType(
        6, lambda value: (value.toordinal(),), lambda parts: date.fromordinal(*parts)
    ),
    ("datetime", "time"): ExtensionType(7, _split_time, _join_time),
    ("datetime", "datetime"): ExtensionType(
        8,
        lambda value: (value.toordinal(), *_split_time(_in_known_zone(value))),
        lambda parts: datetime.combine(date.fromordinal(parts[0]), _join_time(parts[1:])),
    ),
    ("datetime", "timedelta"): ExtensionType(
        9, lambda value: (value.days, value.seconds, value.microseconds), lambda parts: timedelta(*parts)
    ),
    ("collections", "Counter"): ExtensionType(
        10, lambda value: (dict(value),), lambda parts: Counter(dict(*parts))
    ),
    **_as_text("decimal", "Decimal", 11),
    **_as_text("uuid", "UUID", 12),
    **_as_text("pathlib", "PosixPath", 13),
    **_as_text("pathlib", "PurePosixPath", 14),
    **_as_text("pathlib", "PureWindowsPath", 15),
}
BY_CODE = {entry.code: entry for entry in (*_BY_NAME.values(), INSTANCE)}
SET_CODES = {_BY_NAME["builtins", name].code for name in ("set", "frozenset")}
