"""An annotation prepares one argument or result for its journey, and rebuilds it at the other end."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum
from types import UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin

from sched_protocol.text import clip
from sched_protocol.values import UnsupportedValue, rehearse
from sched_protocol.values.types import Instance

from .classes import ClassNode, Converted, Member, identity_of
from .difference import find_difference
from .hints import field_hints, inner_hint
from .models import Model, conversion_of
from .nodes import Choice, Deferred, Entries, Items, Misfit, Mismatch, Node, Plain, has_instances
from .records import Record, is_record
from .registered import registration_of

_AS_IT_IS = ""
"""An Instance of this name wraps a plain argument, so that it is not taken for JSON."""
_CAUSE_CHARACTERS = 500
_ADVICE = "keep all state in fields, annotate each with its class, or use register_type"


class Annotation:
    def __init__(self, hint: Any) -> None:
        self._classes: dict[type, ClassNode] = {}
        self._names: dict[type, str] = {}
        self._known: list[tuple[Any, Node]] = []
        """The hints that may contain themselves. Not every hint can be a key."""
        self._enclosing: list[Node] = [Plain(Any)]
        """The last of these is what `Self` stands for."""
        self._root = self._node_of(hint)
        self.names_classes = bool(self._classes)
        identities = set(map(identity_of, self._classes))
        namesakes = Counter(cls.__name__ for cls in identities)
        for cls in identities:
            is_unique = namesakes[cls.__name__] == 1
            self._names[cls] = cls.__name__ if is_unique else f"{cls.__module__}.{cls.__qualname__}"

    def prepare(self, value: Any, what: str, is_argument: bool = True) -> Any:
        """What to pack in its place. Raises UnsupportedValue unless it would arrive equal."""
        if value is None or not self._classes:
            return value
        try:
            encoded, sent = rehearse(value, what, self._lower)
            if not has_instances(sent):
                return Instance(_AS_IT_IS, encoded) if is_argument else value
            difference = find_difference(value, self._root.rebuild(sent, is_json=False), self._node_for)
        except UnsupportedValue:
            raise
        except Exception as error:  # The class's own code may raise anything.
            cause = _describe(error) if isinstance(error, Misfit) else f": {error!r}"
            raise UnsupportedValue(f"cannot carry {what}{cause}; {_ADVICE}") from error
        if difference is not None:
            raise UnsupportedValue(f"cannot carry {what}: its {difference} would arrive changed; {_ADVICE}")
        return encoded

    def rebuild(self, value: Any, what: str) -> Any:
        """Raises Misfit. Plain data of another kind than the annotation names is passed on as it is."""
        if type(value) is Instance and value.name == _AS_IT_IS:
            return value.data
        is_json = not has_instances(value)
        if is_json and not self._classes:
            return value
        try:
            return self._root.rebuild(value, is_json)
        except Misfit as error:
            if isinstance(error, Mismatch) and is_json:
                return value
            raise Misfit(f"{what}{_describe(error)}") from error.__cause__

    def _node_of(self, hint: Any) -> Node:
        if hint is Self:
            return self._enclosing[-1]
        for known, node in self._known:
            if known == hint:
                return node
        if made := self._class_node(hint):
            self._classes.setdefault(made.cls, made)
            self._known.append((hint, made))
            self._enclosing.append(made)
            made.read_fields(self._node_of)
            return self._enclosing.pop()
        inner = inner_hint(hint)
        if inner is None and not hasattr(hint, "__required_keys__"):
            return self._container_node(hint)
        deferred = Deferred()
        self._known.append((hint, deferred))
        deferred.node = self._typed_dict_node(hint) if inner is None else self._node_of(inner)
        return Plain(hint) if isinstance(deferred.node, Plain) else deferred.node

    def _class_node(self, hint: Any) -> ClassNode | None:
        if not isinstance(cls := get_origin(hint) or hint, type):
            return None
        if registration := registration_of(cls):
            return Converted(hint, self._names, registration)
        if issubclass(cls, Enum):
            return Member(hint, self._names)
        if hasattr(cls, "__pydantic_root_model__"):
            return Model(hint, self._names)
        if is_record(cls):
            return Record(hint, self._names)
        return Converted(hint, self._names, own) if (own := conversion_of(cls)) else None

    def _typed_dict_node(self, hint: Any) -> Node:
        by_key = {key: self._node_of(field) for key, field in field_hints(hint).items()}
        return Plain(hint) if _are_plain(by_key.values()) else Entries(Plain(Any), Plain(Any), by_key)

    def _container_node(self, hint: Any) -> Node:
        origin = get_origin(hint)
        args = get_args(hint)
        if origin is Literal:
            nodes = [self._node_of(kind) for kind in dict.fromkeys(map(type, args))]
            return Plain(hint) if _are_plain(nodes) else Choice(nodes)
        is_union = origin in (Union, UnionType)
        if not (is_union or (isinstance(origin, type) and issubclass(origin, Iterable))):
            return Plain(hint)
        nodes = [self._node_of(arg) for arg in args if arg is not ...]
        if _are_plain(nodes):
            return Plain(hint)
        if is_union:
            rivals = [node for node in nodes if isinstance(node, ClassNode)]
            for node in rivals if len(rivals) > 1 else ():
                self._classes[node.cls].has_rivals = True
            return Choice(nodes)
        if issubclass(origin, Mapping):
            return Entries(nodes[0], nodes[1] if len(nodes) > 1 else Plain(Any))
        return Items(origin, nodes, is_fixed=origin is tuple and ... not in args)

    def _node_for(self, value: Any) -> ClassNode | None:
        kind = type(value)
        if (node := self._classes.get(kind)) or kind.__module__ == "builtins":
            return node
        for cls, node in self._classes.items():
            if identity_of(cls) is identity_of(kind) or (
                isinstance(node, Converted) and issubclass(kind, cls)
            ):
                return node
        return None

    def _lower(self, value: Any) -> Instance | None:
        return node.lower(value) if (node := self._node_for(value)) else None


def _are_plain(nodes: Iterable[Node]) -> bool:
    return all(isinstance(node, Plain) for node in nodes)


def _describe(error: Misfit) -> str:
    return f"{f' at {clip(error.path, 200)}' if error.path else ''}: {clip(str(error), _CAUSE_CHARACTERS)}"
