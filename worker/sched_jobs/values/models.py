"""Pydantic's models travel as dicts of their fields, and the classes of such fields as their JSON."""

import sys
from functools import cache, partial
from types import GenericAlias
from typing import Annotated, Any

from sched_protocol.values.types import Instance

from .classes import NodeOf
from .fields import FieldsNode, constraints_of
from .registered import Registration


class Model(FieldsNode):
    def read_fields(self, node_of: NodeOf) -> None:
        self.cls.model_rebuild(raise_errors=False)  # It may name classes that were defined after it.
        fields = self.cls.model_fields
        self._fields = {name: node_of(field.annotation) for name, field in fields.items()}
        self._keys = {*fields, *(str(field.validation_alias) for field in fields.values())}
        self._hints = {name: _type_of(field) for name, field in fields.items()}
        self._required = {name for name, field in fields.items() if field.is_required()}
        self._declare(self._hints)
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

    def _fields_in(self, instance: Instance) -> dict[str, Any]:
        return {"root": instance.data} if self._is_root else super()._fields_in(instance)

    def _restore(self, instance: Instance) -> Any:
        values = {
            name: self._fields.get(name, self._extra).rebuild_part(item, False, name)
            for name, item in self._fields_in(instance).items()
        }
        for name in self._changed_in(instance):
            if name in instance.unset and name not in self._required:
                del values[name]  # It takes the default that goes with its new type.
            else:
                values[name] = self._convert(name, values[name])
        if missing := self._required - values.keys():
            raise ValueError(f"{min(missing)}: Field required")
        return self.cls.model_construct(_fields_set=values.keys() - instance.unset, **values)

    def _convert(self, name: str, value: Any) -> Any:
        config = {"arbitrary_types_allowed": True}
        adapter = sys.modules["pydantic"].TypeAdapter(
            GenericAlias(dict, (str, self._hints[name])), config=config
        )
        return adapter.validate_python({name: value})[name]

    def _from_json(self, data: Any) -> Any:
        """SQLModel's own `model_validate` lacks these options."""
        return self.cls.__pydantic_validator__.validate_python(
            data, strict=False, by_alias=True, by_name=True
        )

    def _takes(self, data: Any) -> bool:
        return data is not None if self._is_root else type(data) is dict


def _type_of(field: Any) -> Any:
    constraints = constraints_of(field.metadata)
    return Annotated[field.annotation, *constraints] if constraints else field.annotation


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
