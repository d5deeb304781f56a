"""Dataclasses, attrs classes, named tuples and msgspec structs travel as dicts of their fields."""

from collections.abc import Container
from typing import Any, NamedTuple

import msgspec

from sched_protocol.values.encode import MARKS_OF_FIELDS
from sched_protocol.values.types import Instance

from .classes import NodeOf
from .fields import FieldsNode
from .hints import field_hints


class _Field(NamedTuple):
    key: str
    """The field has this name in the data."""
    attribute: str
    parameter: str | None
    """None if the constructor does not take it."""


class Record(FieldsNode):
    def read_fields(self, node_of: NodeOf) -> None:
        hints = field_hints(self._hint)
        self._fields = {field: node_of(hints.get(field.attribute, Any)) for field in _fields_of(self.cls)}
        self._declare({field.key: hints.get(field.attribute, Any) for field in self._fields})
        self.attributes = {field.attribute for field in self._fields}
        config = getattr(self.cls, "__struct_config__", None)
        self._tag = {config.tag_field: config.tag} if config and config.tag_field else {}
        self._keys = [*self._tag, *(field.key for field in self._fields)]
        self._is_array = issubclass(self.cls, tuple) or bool(config and config.array_like)
        self._set = msgspec.structs.force_setattr if config else object.__setattr__

    def data_of(self, value: Any) -> Any:
        data = {field.key: getattr(value, field.attribute, msgspec.UNSET) for field in self._fields}
        return self._tag | {key: item for key, item in data.items() if item is not msgspec.UNSET}

    def knows_all_of(self, data: Any) -> bool:
        return self._takes(data) and (type(data) is not dict or all(key in self._keys for key in data))

    def _restore(self, instance: Instance) -> Any:
        return self._construct(instance.data, as_json=self._changed_in(instance))

    def _from_json(self, data: Any) -> Any:
        if type(data) is not dict:
            if len(data) > len(self._keys):
                raise ValueError(f"{self.name} has {len(self._keys)} fields, not {len(data)}")
            data = dict(zip(self._keys, data, strict=False))
        # Else a misspelt field would take its default.
        if unknown := [key for key in data if key not in self._keys]:
            raise ValueError(f"{self.name} has no field {unknown[0]!r}")
        if any(data.get(key, tag) != tag for key, tag in self._tag.items()):
            raise ValueError(f"{self.name} has the tag {self._tag}")
        return self._construct(data, as_json=data)

    def _takes(self, data: Any) -> bool:
        return type(data) is dict or (self._is_array and type(data) in (list, tuple))

    def _construct(self, data: dict[str, Any], as_json: Container[str]) -> Any:
        values = {
            field: node.rebuild_part(data[field.key], field.key in as_json, field.key)
            for field, node in self._fields.items()
            if field.key in data
        }
        try:
            made = self.cls(**{field.parameter: value for field, value in values.items() if field.parameter})
        except (TypeError, ValueError):
            if as_json or len(values) < len(self._fields) or issubclass(self.cls, tuple | msgspec.Struct):
                raise
            made = object.__new__(self.cls)  # Its constructor takes something else than its fields hold.
        for field, value in values.items():
            # What `__post_init__` or a converter does to a field was done before the object was sent.
            is_sent_so = not (field.key in as_json and field.parameter)
            if is_sent_so and getattr(made, field.attribute, made) is not value:
                self._set(made, field.attribute, value)
        return made


def is_record(cls: type) -> bool:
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
