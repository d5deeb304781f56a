"""Each kind of class has a node, which takes its objects apart and puts them together again."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, get_origin

import msgspec

from sched_protocol.text import one_line
from sched_protocol.values.types import Instance, without_instances

from .nodes import Misfit, Mismatch, Node, mismatch
from .registered import Registration

NodeOf = Callable[[Any], Node]


class ClassNode(Node):
    has_rivals = False
    attributes: Container[str] = ()
    """These travel."""

    def __init__(self, hint: Any, names: Mapping[type, str]) -> None:
        """`names` will have those of all the classes in the annotation."""
        self.cls: Any = get_origin(hint) or hint
        self._hint = hint
        self._names = names

    @cached_property
    def name(self) -> str:
        return self._names[identity_of(self.cls)]

    def read_fields(self, node_of: NodeOf) -> None:
        """This comes after the node is known, as a class may contain itself."""

    def lower(self, value: Any) -> Instance:
        return Instance(self.name, self.data_of(value), has_rivals=self.has_rivals)

    def rebuild(self, value: Any, is_json: bool) -> Any:
        is_instance = type(value) is Instance
        if not (self._is_own(value) if is_instance else is_json and self._takes(value)):
            raise mismatch(value, self.name)
        try:
            return self._restore(value) if is_instance else self._from_json(value)
        except Mismatch as error:
            raise error.as_misfit() from None
        except (ValueError, TypeError, LookupError) as error:
            raise Misfit(_explain(error)) from error

    def knows_all_of(self, data: Any) -> bool:
        return self._takes(data)

    def _is_own(self, instance: Instance) -> bool:
        """A name that has gone from the code may be the one that this class had before a deploy."""
        if instance.name == self.name:
            return True
        exists = instance.name in self._names.values() or hasattr(
            sys.modules.get(self.cls.__module__), instance.name
        )
        return not (exists or instance.has_rivals) and self.knows_all_of(instance.data)

    def _restore(self, instance: Instance) -> Any:
        return self._from_json(without_instances(instance.data))

    @abstractmethod
    def data_of(self, value: Any) -> Any: ...
    @abstractmethod
    def _from_json(self, data: Any) -> Any: ...
    @abstractmethod
    def _takes(self, data: Any) -> bool:
        """Whether this plain data is of the kind that the class's objects travel as."""


class Converted(ClassNode):
    """Two functions turn its objects into plain data and back."""

    def __init__(self, hint: Any, names: Mapping[type, str], registration: Registration) -> None:
        super().__init__(hint, names)
        self._registration = registration

    def data_of(self, value: Any) -> Any:
        return self._registration.encode(value)

    def _from_json(self, data: Any) -> Any:
        return self._registration.decode(data)

    def _takes(self, data: Any) -> bool:
        return data is not None


class Member(ClassNode):
    """An enum's member travels as its value."""

    def data_of(self, value: Any) -> Any:
        return value.value

    def _from_json(self, data: Any) -> Any:
        member = self._written_as(data)
        return self.cls(data) if member is None else member

    def _takes(self, data: Any) -> bool:
        return (
            any(type(data) is type(member.value) for member in self.cls) or self._written_as(data) is not None
        )

    def _written_as(self, data: Any) -> Any:
        """JSON has a list for a tuple, text for a Decimal or a date, and 1 for 1.0."""
        for member in self.cls:
            if type(member.value) not in (str, int):
                with suppress(msgspec.ValidationError, TypeError):
                    if msgspec.convert(data, type(member.value)) == member.value:
                        return member
        return None


def identity_of(cls: Any) -> type:
    """Pydantic makes a class of `Page[Order]`, and holds its objects equal to those of `Page`."""
    origin: type = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls
    return origin


def _explain(error: Exception) -> str:
    if type(error).__module__.startswith("pydantic") and (details := getattr(error, "errors", None)):
        return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'it'}: {each['msg']}" for each in details())
    return one_line(repr(error) if isinstance(error, LookupError) else str(error))
