"""Pydantic's models travel as dicts of their fields, and the classes of such fields as their JSON."""

import sys
from functools import cache, partial
from typing import Any

from sched_protocol.values.types import Instance

from .classes import ClassNode, NodeOf, digest_of
from .registered import Registration


class Model(ClassNode):
    def read_fields(self, node_of: NodeOf) -> None:
        self.cls.model_rebuild(raise_errors=False)  # It may name classes that were defined after it.
        fields = self.cls.model_fields
        self._fields = {name: node_of(field.annotation) for name, field in fields.items()}
        self._keys = {*fields, *(str(field.validation_alias) for field in fields.values())}
        self.digest = digest_of((name, field.annotation, field.metadata) for name, field in fields.items())
        self.attributes = fields
        self._extra = node_of(Any)
        self._is_root: bool = self.cls.__pydantic_root_model__

    def lower(self, value: Any) -> Instance:
        instance = super().lower(value)
        given = value.model_fields_set
        instance.unset = [name for name in self._fields if name not in given]
        return instance

    def data_of(self, value: Any) -> Any:
        if self._is_root:
            return value.root
        return {name: getattr(value, name) for name in self._fields} | (value.model_extra or {})

    def knows_all_of(self, data: Any) -> bool:
        return self._is_root or (type(data) is dict and data.keys() <= self._keys)

    def _restore(self, instance: Instance) -> Any:
        """Validators have had their say. Few could take their own output, and some go by the time."""
        values = self._values_of(instance)
        return self.cls.model_construct(_fields_set=values.keys() - instance.unset, **values)

    def _from_changed(self, instance: Instance) -> Any:
        values = self._values_of(instance)
        self._refuse_renamed_fields(values.keys(), self._fields.keys())
        for name in instance.unset:  # Pydantic does not validate a default.
            if name in self._fields and self.cls.model_fields[name].default == values[name]:
                del values[name]
        made = self._validate(values["root"] if self._is_root else values, by_alias=False)
        made.model_fields_set.difference_update(instance.unset)
        return made

    def _from_json(self, data: Any) -> Any:
        return self._validate(data, by_alias=True)

    def _takes(self, data: Any) -> bool:
        return data is not None if self._is_root else type(data) is dict

    def _values_of(self, instance: Instance) -> dict[str, Any]:
        data = {"root": instance.data} if self._is_root else instance.data
        return {k: self._fields.get(k, self._extra).rebuild_part(item, False, k) for k, item in data.items()}

    def _validate(self, data: Any, by_alias: bool) -> Any:
        """SQLModel's own `model_validate` lacks these options."""
        validator = self.cls.__pydantic_validator__
        return validator.validate_python(data, strict=False, by_alias=by_alias, by_name=True)


def conversion_of(cls: type) -> Registration | None:
    """This serves the classes that models commonly have for fields, such as URLs and addresses."""
    if cls.__module__ == "ipaddress":
        return Registration(cls, str, cls)
    is_for_pydantic = hasattr(cls, "__get_pydantic_core_schema__") and "pydantic" in sys.modules
    is_only_annotation = cls.__name__.startswith("IPvAny") or cls.__name__ == "EmailStr"
    if not is_for_pydantic or is_only_annotation or hasattr(cls, "get_secret_value"):
        return None
    adapter = cache(partial(sys.modules["pydantic"].TypeAdapter, cls))
    return Registration(
        cls,
        lambda value: adapter().dump_python(value, mode="json"),
        lambda data: adapter().validate_python(data),
    )
