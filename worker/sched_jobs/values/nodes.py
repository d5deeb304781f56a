"""An annotation becomes a tree of nodes, each of which rebuilds its part of a value.

These are the nodes for plain types, containers and unions. `classes.py` has those for users' classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec

from sched_protocol.text import quoted
from sched_protocol.values.types import Instance, without_instances

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
SEQUENCES = (list, tuple, set, frozenset)


class Misfit(Exception):
    """A value cannot be rebuilt as its annotation says. `path` leads to the part at fault."""

    path = ""


class Mismatch(Misfit):
    """The value is of another kind altogether, such as a number where a model is named."""

    def as_misfit(self) -> Misfit:
        """This is for a part of a value that was meant for its annotation."""
        misfit = Misfit(str(self))
        misfit.path = self.path
        return misfit


class Node(ABC):
    @abstractmethod
    def rebuild(self, value: Any, is_json: bool) -> Any:
        """Raises Misfit.

        What an enqueue has made of the job's own objects is exact, and only its Instances are rebuilt. All
        other data is read as JSON: a dict may stand for an object and text for a date, and all is checked.
        """

    def knows_all_of(self, data: Any) -> bool:
        """False if rebuilding this data would leave some of it out."""
        return True

    def rebuild_part(self, value: Any, is_json: bool, place: Any) -> Any:
        if not is_json and type(value) in SCALARS:
            return value
        try:
            return self.rebuild(value, is_json)
        except Misfit as error:
            if isinstance(error, Mismatch) and not (is_json or has_instances(value)):
                return value  # It stays as it was sent, whatever its annotation says.
            error.path = f"[{quoted(place)}]{error.path}"
            raise


class Plain(Node):
    """This annotation names none of the user's classes."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint

    def rebuild(self, value: Any, is_json: bool) -> Any:
        if not (is_json or has_instances(value)):
            return value
        value = without_instances(value)  # The annotation may have named their class when they were sent.
        try:
            converted = msgspec.convert(value, self._hint, str_keys=True, dec_hook=_convert_path)
        except msgspec.ValidationError as error:
            raise Mismatch(str(error)) from None
        except (TypeError, NameError):  # msgspec cannot judge every annotation.
            return value
        return converted if is_json else value


class Items(Node):
    """It stands for a list, a set or a tuple. Only a tuple of fixed length has several nodes."""

    def __init__(self, kind: type, nodes: Sequence[Node], is_fixed: bool) -> None:
        self._kind = kind
        self._nodes = nodes
        self._is_fixed = is_fixed

    def rebuild(self, value: Any, is_json: bool) -> Any:
        if type(value) not in SEQUENCES or (self._is_fixed and len(value) != len(self._nodes)):
            raise mismatch(value, self._kind.__name__)
        nodes = self._nodes if self._is_fixed else [self._nodes[0]] * len(value)
        kind = self._kind if is_json and self._kind in SEQUENCES else type(value)
        return kind(_rebuild_all(nodes, value, range(len(value)), is_json))


class Entries(Node):
    """It stands for a mapping. A TypedDict has a node for each of its keys."""

    def __init__(self, keys: Node, values: Node, by_key: Mapping[str, Node] = {}) -> None:
        self._keys = keys
        self._values = values
        self._by_key = by_key

    def rebuild(self, value: Any, is_json: bool) -> Any:
        if not isinstance(value, dict):
            raise mismatch(value, "dict")
        nodes = [self._by_key.get(key, self._values) for key in value]
        keys = [self._rebuild_key(key, is_json) for key in value]
        return type(value)(dict(zip(keys, _rebuild_all(nodes, value.values(), value, is_json), strict=True)))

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
        if has_instances(value):
            members = self._others + self._plain
        elif is_json:
            members = self._plain + sorted(self._others, key=lambda member: not member.knows_all_of(value))
        else:
            return value
        errors: list[Misfit] = []
        for member in members:
            try:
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


def _rebuild_all(
    nodes: Sequence[Node], items: Iterable[Any], places: Iterable[Any], is_json: bool
) -> list[Any]:
    """A container is of another kind only if none of its items was meant for its node."""
    rebuilt = []
    first: Mismatch | None = None
    for node, item, place in zip(nodes, items, places, strict=True):
        try:
            rebuilt.append(node.rebuild_part(item, is_json, place))
        except Mismatch as error:
            first = first or error
    if first:
        raise first.as_misfit() if is_json and rebuilt else first
    return rebuilt


def _parts_of(value: Any) -> Iterable[Any]:
    if type(value) in SEQUENCES:
        parts: Iterable[Any] = value
        return parts
    return chain(value, value.values()) if isinstance(value, dict) else ()


def _convert_path(kind: Any, value: Any) -> Any:
    """Of the plain types, msgspec knows all but this one. It refuses any other value that is returned."""
    from pathlib import PurePath

    return kind(value) if isinstance(kind, type) and issubclass(kind, PurePath) else value
