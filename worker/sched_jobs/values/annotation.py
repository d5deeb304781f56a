"""An annotation prepares one argument or result for its journey, and rebuilds it at the other end."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from sched_protocol.text import clip
from sched_protocol.values import UnsupportedValue, rehearse
from sched_protocol.values.plain import plain_equal
from sched_protocol.values.types import Instance

from .classes import ClassNode, Model, Registered, class_node
from .hints import field_hints, inner_hint
from .nodes import Choice, Deferred, Entries, Items, Misfit, Mismatch, Node, Plain, has_instances

_AS_IT_IS = ""
"""An Instance of this name wraps plain data that the annotation must not turn into an object."""
_CAUSE_CHARACTERS = 500


class Annotation:
    def __init__(self, hint: Any) -> None:
        self._classes: dict[type, ClassNode] = {}
        self._names: set[str] = set()
        self._known: list[tuple[Any, Node]] = []
        """The hints that may contain themselves. Not every hint can be a key."""
        self._root = self._node_of(hint)
        self.names_classes = bool(self._classes)

    def prepare(self, value: Any, what: str) -> Any:
        """What to pack in its place. Raises UnsupportedValue unless it would arrive equal."""
        if value is None or not self._classes:
            return value
        try:
            encoded, sent = rehearse(value, what, self._lower)
            if not has_instances(sent):
                return Instance(_AS_IT_IS, encoded)
            difference = self._difference(value, self._root.rebuild(sent, is_json=False))
        except UnsupportedValue:
            raise
        except Exception as error:  # The class's own code may raise anything.
            cause = _describe(error) if isinstance(error, Misfit) else f": {error!r}"
            raise UnsupportedValue(f"cannot carry {what}{cause}") from error
        if difference is not None:
            raise UnsupportedValue(
                f"cannot carry {what}: its {difference} would arrive changed; annotate each field with its "
                "class, let validators accept their own output, or use register_type"
            )
        return encoded

    def rebuild(self, value: Any, what: str, is_json: bool) -> Any:
        """Raises Misfit. Plain data of another kind than the annotation names is passed on as it is."""
        if type(value) is Instance and value.name == _AS_IT_IS:
            return value.data
        if is_json and not self._classes:
            return value
        try:
            return self._root.rebuild(value, is_json)
        except Misfit as error:
            if isinstance(error, Mismatch) and not has_instances(value):
                return value
            raise Misfit(f"{what}{_describe(error)}") from error.__cause__

    def _node_of(self, hint: Any) -> Node:
        for known, node in self._known:
            if known == hint:
                return node
        if made := self._class_node(hint):
            return made
        inner = inner_hint(hint)
        if inner is None and not hasattr(hint, "__required_keys__"):
            return self._container_node(hint)
        deferred = Deferred()
        self._known.append((hint, deferred))
        deferred.node = self._typed_dict_node(hint) if inner is None else self._node_of(inner)
        return Plain(hint) if isinstance(deferred.node, Plain) else deferred.node

    def _class_node(self, hint: Any) -> ClassNode | None:
        cls = get_origin(hint) or hint
        if not isinstance(cls, type):
            return None
        name = self._classes[cls].name if cls in self._classes else cls.__name__
        if cls not in self._classes and name in self._names:
            name = f"{cls.__module__}.{cls.__qualname__}"
        if node := class_node(hint, name, self._names):
            self._classes.setdefault(cls, node)
            self._names.add(name)
            self._known.append((hint, node))
            node.read_fields(self._node_of)
        return node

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
            return Choice(nodes)
        if issubclass(origin, Mapping):
            return Entries(nodes[0], nodes[1] if len(nodes) > 1 else Plain(Any))
        return Items(origin, nodes, is_fixed=origin is tuple and ... not in args)

    def _node_for(self, value: Any) -> ClassNode | None:
        if node := self._classes.get(type(value)):
            return node
        bases = (self._classes.get(base) for base in type(value).__mro__)
        return next((node for node in bases if isinstance(node, Registered)), None)

    def _lower(self, value: Any) -> Any:
        if node := self._node_for(value):
            return node.lower(value)
        if any(isinstance(node, Model) for node in self._classes.values()):
            return _pydantic_text(value) if plain_equal(value) is None else None
        return None

    def _difference(self, sent: Any, arrived: Any) -> str | None:
        """Name the type of a part that differs. `==` alone is no use for NaN, or for a class without it."""
        with suppress(Exception):  # Comparing a DataFrame raises.
            if (sent == arrived) is True:
                return None
        differs = type(sent).__name__
        if node := self._node_for(sent):
            if type(arrived) is not type(sent):
                return differs
            if isinstance(node, Registered):
                is_comparable = any("__eq__" in vars(base) for base in type(sent).__mro__[:-1])
                return differs if is_comparable and _is_unequal(sent, arrived) else None
            return self._difference(_state_of(node, sent), _state_of(node, arrived))
        if isinstance(sent, Mapping) and isinstance(arrived, dict):
            return self._difference([*sent.items()], [*arrived.items()])
        if isinstance(sent, list | tuple) and isinstance(arrived, list | tuple) and len(sent) == len(arrived):
            return next(filter(None, map(self._difference, sent, arrived)), None)
        with suppress(Exception):
            if sent == arrived or (sent != sent and arrived != arrived):
                return None
        return differs


def _are_plain(nodes: Iterable[Node]) -> bool:
    return all(isinstance(node, Plain) for node in nodes)


def _state_of(node: ClassNode, value: Any) -> list[Any]:
    hidden = {name: item for name, item in getattr(value, "__dict__", {}).items() if name != "__orig_class__"}
    return [node.lower(value).data, sorted(hidden.items()), getattr(value, "__pydantic_private__", None)]


def _is_unequal(sent: Any, arrived: Any) -> bool:
    """An array's `==` gives no verdict, and then the registered functions are trusted."""
    try:
        return (sent == arrived) is False
    except (ValueError, TypeError):
        return False


def _pydantic_text(value: Any) -> str | None:
    """A model's URL or address travels as the text from which the model validates it."""
    if type(value).__module__.partition(".")[0] not in ("pydantic", "pydantic_core", "ipaddress"):
        return None
    return str(value)


def _describe(error: Misfit) -> str:
    return f"{f' at {clip(error.path, 200)}' if error.path else ''}: {clip(str(error), _CAUSE_CHARACTERS)}"
