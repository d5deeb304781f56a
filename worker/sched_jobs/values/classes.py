"""Each kind of class has a node, which takes its objects apart and puts them together again."""

from abc import abstractmethod
from collections.abc import Callable, Container
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, get_origin

import msgspec

from sched_protocol.text import one_line
from sched_protocol.values.encode import MARKS_OF_FIELDS
from sched_protocol.values.types import Instance

from .hints import field_hints
from .nodes import Misfit, Mismatch, Node, mismatch, without_instances
from .registered import Registration, registration_of

NodeOf = Callable[[Any], Node]


class ClassNode(Node):
    def __init__(self, hint: Any, name: str, names: Container[str]) -> None:
        """`names` are those of all the classes in the annotation."""
        self.cls: Any = get_origin(hint) or hint
        self.name = name
        self._hint = hint
        self._names = names

    def read_fields(self, node_of: NodeOf) -> None:
        """This comes after the node is known, as a class may contain itself."""

    def lower(self, value: Any) -> Instance:
        return Instance(self.name, self._data_of(value))

    def rebuild(self, value: Any, is_json: bool) -> Any:
        if type(value) is Instance:
            # A name that the annotation lacks may be the one that this class had before a deploy.
            is_renamed = value.name not in self._names and self._knows_all_of(value.data)
            if not (value.name == self.name or is_renamed):
                raise mismatch(value, self.name)
        elif not self._takes(value):
            raise mismatch(value, self.name)
        try:
            return self._from_instance(value) if type(value) is Instance else self._from_json(value)
        except Mismatch as error:  # It was meant for this class, so it may not pass as plain data.
            misfit = Misfit(str(error))
            misfit.path = error.path
            raise misfit from None
        except (ValueError, TypeError, LookupError) as error:
            raise Misfit(_explain(error)) from error

    def _from_instance(self, instance: Instance) -> Any:
        return self._from_json(without_instances(instance.data))

    def _knows_all_of(self, data: Any) -> bool:
        return self._takes(data)

    @abstractmethod
    def _data_of(self, value: Any) -> Any: ...
    @abstractmethod
    def _from_json(self, data: Any) -> Any: ...
    @abstractmethod
    def _takes(self, data: Any) -> bool:
        """Whether this plain data is of the kind that the class's objects travel as."""


class Registered(ClassNode):
    @cached_property
    def _registration(self) -> Registration:
        registration = registration_of(self.cls)
        assert registration
        return registration

    def _data_of(self, value: Any) -> Any:
        return self._registration.encode(value)

    def _from_json(self, data: Any) -> Any:
        return self._registration.decode(data)

    def _takes(self, data: Any) -> bool:
        return data is not None


class Member(ClassNode):
    """An enum's member travels as its value."""

    def _data_of(self, value: Any) -> Any:
        return value.value

    def _from_json(self, data: Any) -> Any:
        return self.cls(tuple(data) if self._has_tuples(data) else data)

    def _takes(self, data: Any) -> bool:
        return self._has_tuples(data) or any(type(data) is type(member.value) for member in self.cls)

    def _has_tuples(self, data: Any) -> bool:
        return type(data) is list and any(type(member.value) is tuple for member in self.cls)


class _Field(NamedTuple):
    key: str
    """The field has this name in the data."""
    attribute: str
    parameter: str | None
    """None if the constructor does not take it."""


class Record(ClassNode):
    """A dataclass, an attrs class, a named tuple or a msgspec struct travels as a dict of its fields."""

    def read_fields(self, node_of: NodeOf) -> None:
        hints = field_hints(self._hint)
        self._fields = {field: node_of(hints.get(field.attribute, Any)) for field in _fields_of(self.cls)}
        config = getattr(self.cls, "__struct_config__", None)
        self._tag = {config.tag_field: config.tag} if config and config.tag_field else {}
        self._is_array = issubclass(self.cls, tuple) or bool(config and config.array_like)

    def _data_of(self, value: Any) -> Any:
        data = {field.key: getattr(value, field.attribute, msgspec.UNSET) for field in self._fields}
        return self._tag | {key: item for key, item in data.items() if item is not msgspec.UNSET}

    def _from_instance(self, instance: Instance) -> Any:
        return self._construct(instance.data, is_json=False)

    def _from_json(self, data: Any) -> Any:
        if type(data) is not dict:
            keys = [*self._tag, *(field.key for field in self._fields)]
            if len(data) > len(keys):
                raise ValueError(f"{self.name} has {len(keys)} fields, not {len(data)}")
            data = dict(zip(keys, data, strict=False))
        # Else a misspelt field would take its default, and a union could not tell its members apart.
        if unknown := self._unknown_keys(data):
            raise ValueError(f"{self.name} has no field {unknown[0]!r}")
        if any(data.get(key, tag) != tag for key, tag in self._tag.items()):
            raise ValueError(f"{self.name} has the tag {self._tag}")
        return self._construct(data, is_json=True)

    def _takes(self, data: Any) -> bool:
        return type(data) is dict or (self._is_array and type(data) in (list, tuple))

    def _knows_all_of(self, data: Any) -> bool:
        return type(data) is dict and not self._unknown_keys(data)

    def _unknown_keys(self, data: dict[Any, Any]) -> list[Any]:
        known = {field.key for field in self._fields}
        return [key for key in data if key not in known and key not in self._tag]

    def _construct(self, data: dict[str, Any], is_json: bool) -> Any:
        values = {
            field: node.rebuild_part(data[field.key], is_json, field.key)
            for field, node in self._fields.items()
            if field.key in data
        }
        made = self.cls(**{field.parameter: value for field, value in values.items() if field.parameter})
        for field, value in values.items():
            if field.parameter is None:
                object.__setattr__(made, field.attribute, value)
        return made


class Model(ClassNode):
    """A Pydantic model travels as a dict of its fields, and is validated when it arrives."""

    def read_fields(self, node_of: NodeOf) -> None:
        self.cls.model_rebuild(raise_errors=False)  # It may name classes that were defined after it.
        self._fields = {name: node_of(field.annotation) for name, field in self.cls.model_fields.items()}
        self._extra = node_of(Any)
        self._is_root: bool = self.cls.__pydantic_root_model__

    def lower(self, value: Any) -> Instance:
        unset = tuple(name for name in self._fields if name not in value.model_fields_set)
        return Instance(self.name, self._data_of(value), unset)

    def _data_of(self, value: Any) -> Any:
        if self._is_root:
            return value.root
        return {name: getattr(value, name) for name in self._fields} | (value.model_extra or {})

    def _from_instance(self, instance: Instance) -> Any:
        if self._is_root:
            data = self._fields["root"].rebuild_part(instance.data, False, "root")
        else:
            data = {
                name: self._fields.get(name, self._extra).rebuild_part(item, False, name)
                for name, item in instance.data.items()
            }
        made = self.cls.model_validate(data, strict=False, by_alias=False, by_name=True)
        made.model_fields_set.difference_update(instance.unset)
        return made

    def _from_json(self, data: Any) -> Any:
        return self.cls.model_validate(data, strict=False, by_alias=True, by_name=True)

    def _takes(self, data: Any) -> bool:
        return data is not None if self._is_root else type(data) is dict

    def _knows_all_of(self, data: Any) -> bool:
        return self._is_root or (type(data) is dict and data.keys() <= self._fields.keys())


def class_node(hint: Any, name: str, names: Container[str]) -> ClassNode | None:
    """None if the hint is no class that can travel."""
    if not isinstance(cls := get_origin(hint) or hint, type):
        return None
    if registration_of(cls):
        return Registered(hint, name, names)
    if issubclass(cls, Enum):
        return Member(hint, name, names)
    if hasattr(cls, "__pydantic_root_model__"):
        return Model(hint, name, names)
    return Record(hint, name, names) if _is_record(cls) else None


def _is_record(cls: type) -> bool:
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or any(hasattr(cls, mark) for mark in MARKS_OF_FIELDS)


def _fields_of(cls: Any) -> list[_Field]:
    if issubclass(cls, msgspec.Struct):
        names = zip(cls.__struct_encode_fields__, cls.__struct_fields__, strict=True)
        return [_Field(key, name, name) for key, name in names]
    if issubclass(cls, tuple):
        return [_Field(name, name, name) for name in cls._fields]
    import dataclasses  # Most programs that only enqueue never need it.

    fields: Any = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else cls.__attrs_attrs__
    return [_Field(f.name, f.name, getattr(f, "alias", f.name) if f.init else None) for f in fields]


def _explain(error: Exception) -> str:
    if type(error).__module__.startswith("pydantic") and (details := getattr(error, "errors", None)):
        return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'it'}: {each['msg']}" for each in details())
    return one_line(repr(error) if isinstance(error, LookupError) else str(error))
