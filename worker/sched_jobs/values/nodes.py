"""An annotation becomes a tree of nodes, each of which rebuilds its part of a value.

These are the nodes for plain types, containers and unions. `classes.py` has those for users' classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import msgspec

from sched_protocol.text import quoted
from sched_protocol.values.types import Instance

SEQUENCES = (list, tuple, set, frozenset)


class Misfit(Exception):
    """A value cannot be rebuilt as its annotation says. `path` leads to the part at fault."""

    path = ""


class Mismatch(Misfit):
    """The value is of another kind altogether, such as a number where a model is named."""


class Node(ABC):
    @abstractmethod
    def rebuild(self, value: Any, is_json: bool) -> Any:
        """Raises Misfit. In JSON, text may stand for a date and a list for a tuple, and all is checked."""

    def rebuild_part(self, value: Any, is_json: bool, place: Any) -> Any:
        """Outside JSON, a plain part stays as it was sent, whatever its annotation says."""
        try:
            return self.rebuild(value, is_json)
        except Misfit as error:
            if isinstance(error, Mismatch) and not (is_json or has_instances(value)):
                return value
            error.path = f"[{quoted(place)}]{error.path}"
            raise


class Plain(Node):
    """This annotation names none of the user's classes."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint

    def rebuild(self, value: Any, is_json: bool) -> Any:
        if is_json:
            return self.convert(value)
        if has_instances(value):  # The annotation named their class when they were sent.
            self.convert(value := without_instances(value))
        return value

    def convert(self, value: Any) -> Any:
        try:
            return msgspec.convert(value, self._hint, str_keys=True, dec_hook=_convert_path)
        except msgspec.ValidationError as error:
            raise Mismatch(str(error)) from None
        except (TypeError, NameError):  # msgspec cannot judge every annotation.
            return value


class Items(Node):
    """It stands for a list, a set or a tuple. Only a tuple of fixed length has several nodes."""

    def __init__(self, kind: type, nodes: Sequence[Node], is_fixed: bool) -> None:
        self._kind = kind
        self._nodes = nodes
        self._is_fixed = is_fixed

    def rebuild(self, value: Any, is_json: bool) -> Any:
        if type(value) not in SEQUENCES or (self._is_fixed and len(value) != len(self._nodes)):
            raise mismatch(value, self._kind.__name__)
        nodes = self._nodes if self._is_fixed else repeat(self._nodes[0])
        parts = enumerate(zip(nodes, value, strict=False))
        kind = self._kind if is_json and self._kind in SEQUENCES else type(value)
        return kind([node.rebuild_part(item, is_json, index) for index, (node, item) in parts])


class Entries(Node):
    """It stands for a mapping. A TypedDict has a node for each of its keys."""

    def __init__(self, keys: Node, values: Node, by_key: Mapping[str, Node] = {}) -> None:
        self._keys = keys
        self._values = values
        self._by_key = by_key

    def rebuild(self, value: Any, is_json: bool) -> Any:
        if not isinstance(value, dict):
            raise mismatch(value, "dict")
        entries = {}
        for key, item in value.items():
            node = self._by_key.get(key, self._values)
            entries[self._rebuild_key(key, is_json)] = node.rebuild_part(item, is_json, key)
        return type(value)(entries)

    def _rebuild_key(self, key: Any, is_json: bool) -> Any:
        try:
            return self._keys.rebuild_part(key, is_json, key)
        except Mismatch:
            if not (is_json and type(key) is str and key.removeprefix("-").isdecimal()):
                raise
            return self._keys.rebuild_part(int(key), is_json, key)  # JSON's keys are all text.


class Choice(Node):
    """It stands for a union. The first member that fits wins, and plain data prefers a plain member."""

    def __init__(self, members: Sequence[Node]) -> None:
        self._plain = [member for member in members if isinstance(member, Plain)]
        self._others = [member for member in members if not isinstance(member, Plain)]

    def rebuild(self, value: Any, is_json: bool) -> Any:
        errors: list[Misfit] = []
        is_plain = not has_instances(value)
        for member in chain(self._plain, self._others) if is_plain else chain(self._others, self._plain):
            try:
                if is_plain and not is_json and isinstance(member, Plain):
                    member.convert(value)
                return member.rebuild(value, is_json)
            except Misfit as error:
                errors.append(error)
        raise next((error for error in errors if not isinstance(error, Mismatch)), errors[0])


class Deferred(Node):
    """It stands for an alias or a TypedDict, which may contain itself."""

    node: Node

    def rebuild(self, value: Any, is_json: bool) -> Any:
        return self.node.rebuild(value, is_json)


def mismatch(value: Any, expected: str) -> Mismatch:
    found = value.name if type(value) is Instance else type(value).__name__
    return Mismatch(f"expected {expected}, got {found}")


def has_instances(value: Any) -> bool:
    if type(value) is Instance:
        return True
    parts = _parts_of(value)
    return bool(parts) and any(map(has_instances, parts))


def without_instances(value: Any) -> Any:
    kind = type(value)
    if kind is Instance:
        return without_instances(value.data)
    try:
        if isinstance(value, dict):
            return kind({without_instances(key): without_instances(item) for key, item in value.items()})
        return kind(map(without_instances, value)) if kind in SEQUENCES else value
    except TypeError:
        raise Mismatch("only an annotation that names its class lets an object be a key") from None


def _parts_of(value: Any) -> Iterable[Any]:
    if type(value) in SEQUENCES:
        parts: Iterable[Any] = value
        return parts
    return chain(value, value.values()) if isinstance(value, dict) else ()


def _convert_path(kind: Any, value: Any) -> Any:
    """Of the plain types, msgspec knows all but this one. It refuses any other value that is returned."""
    from pathlib import PurePath

    return kind(value) if isinstance(kind, type) and issubclass(kind, PurePath) else value
