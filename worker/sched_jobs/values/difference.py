"""An enqueue compares a value with what would arrive.

`==` is no use for that. A class may compare only its id, or nothing at all, and NaN differs from itself.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from sched_protocol.values.plain import plain_equal

from .classes import ClassNode, Converted, identity_of
from .nodes import SCALARS


def find_difference(sent: Any, arrived: Any, node_for: Callable[[Any], ClassNode | None]) -> str | None:
    """Name a part that differs, if any does."""
    pending = [(sent, arrived)]
    while pending:
        sent, arrived = pending.pop()
        if type(sent) in SCALARS and sent == arrived:
            continue
        node = node_for(sent)
        if node and identity_of(type(arrived)) is not identity_of(type(sent)):
            if plain_equal(sent) is not None and sent == arrived:  # as for a StrEnum in a field of text
                continue
            return type(sent).__name__
        if node and not isinstance(node, Converted):
            if (name := _differing_attribute(node, sent, arrived)) is not None:
                return f"{type(sent).__name__}.{name}"
            pending.append((node.data_of(sent), node.data_of(arrived)))
        elif (pairs := None if node else _pairs_of(sent, arrived)) is not None:
            pending += pairs
        elif _is_unequal(sent, arrived):
            return type(sent).__name__
    return None


def _pairs_of(sent: Any, arrived: Any) -> list[tuple[Any, Any]] | None:
    if type(arrived) is dict and isinstance(sent, Mapping) and len(sent) == len(arrived):
        return [*zip(sent, arrived, strict=True), *zip(sent.values(), arrived.values(), strict=True)]
    if type(arrived) in (list, tuple) and isinstance(sent, list | tuple) and len(sent) == len(arrived):
        return [*zip(sent, arrived, strict=True)]
    return None


def _differing_attribute(node: ClassNode, sent: Any, arrived: Any) -> str | None:
    """What is no field does not travel, so the constructor must make it again."""
    theirs = _attributes_of(arrived)
    for name, value in _attributes_of(sent).items():
        is_derived = name == "__orig_class__" or isinstance(getattr(node.cls, name, None), cached_property)
        if not (name in node.attributes or is_derived) and (
            name not in theirs or _has_changed(value, theirs[name], set())
        ):
            return name
    return None


def _has_changed(sent: Any, made: Any, seen: set[int]) -> bool:
    """A helper object seldom has `==`, so its attributes are compared."""
    if sent is made or id(sent) in seen:
        return False
    seen.add(id(sent))
    if type(sent) is type(made) and hasattr(sent, "__dict__") and not _has_equality(sent):
        return _has_changed(vars(sent), vars(made), seen)
    if type(sent) is type(made) and (
        pairs := _pairs_of(sent, dict(made) if isinstance(made, dict) else made)
    ):
        return any(
            _has_changed(*pair, seen) for pair in pairs if type(pair[0]) not in SCALARS or pair[0] != pair[1]
        )
    return _is_unequal(sent, made)


def _has_equality(value: Any) -> bool:
    return any("__eq__" in vars(base) for base in type(value).__mro__[:-1])


def _attributes_of(value: Any) -> dict[str, Any]:
    attributes: dict[str, Any] = getattr(value, "__dict__", {})
    return attributes | private if (private := getattr(value, "__pydantic_private__", None)) else attributes


def _is_unequal(sent: Any, arrived: Any) -> bool:
    """Of two objects of one class, such as arrays or locks, `==` may give no verdict."""
    if sent is arrived:
        return False
    is_alike = type(sent) is type(arrived)
    if is_alike and not _has_equality(sent):
        return False
    with suppress(Exception):
        verdict = sent == arrived
        if not getattr(verdict, "ndim", 0):
            return not (verdict or (sent != sent and arrived != arrived))
    return not is_alike
