"""An object with fields is put back field by field, so that it arrives equal.

Validators have had their say before it was sent. Few could take their own output, and some go by the time. So
only a field whose declaration a deploy has changed is checked again, and only against its type.
"""

from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from zlib import crc32

from sched_protocol.values.types import Instance

from .classes import ClassNode

_DIGEST_BYTES = 2
_NO_FIELD = bytes(_DIGEST_BYTES)


class FieldsNode(ClassNode):
    _digests: Mapping[str, bytes]

    def lower(self, value: Any) -> Instance:
        instance = super().lower(value)
        instance.digests = self._digests_of(self._fields_in(instance))
        return instance

    def _declare(self, hints: Mapping[str, Any]) -> None:
        self._digests = {
            key: crc32(_written(hint).encode(errors="replace")).to_bytes(4)[:_DIGEST_BYTES]
            for key, hint in hints.items()
        }

    def _fields_in(self, instance: Instance) -> dict[str, Any]:
        if type(instance.data) is not dict:
            raise TypeError(f"{self.name} had no fields when it was sent")
        return instance.data

    def _changed_in(self, instance: Instance) -> set[str]:
        """The fields that were sent, and are now declared in another way."""
        sent = self._fields_in(instance)
        if instance.digests == self._digests_of(sent):
            return set()
        starts = range(0, len(instance.digests), _DIGEST_BYTES)
        digests = {
            key: instance.digests[at : at + _DIGEST_BYTES] for key, at in zip(sent, starts, strict=False)
        }
        gone = {key for key, digest in digests.items() if digest != _NO_FIELD} - self._digests.keys()
        # A default would take the place of a renamed field's value.
        if gone and (new := self._digests.keys() - sent.keys()):
            raise ValueError(f"{self.name} has {min(new)!r} in place of {min(gone)!r}")
        return {key for key in sent.keys() & self._digests.keys() if digests.get(key) != self._digests[key]}

    def _digests_of(self, keys: Iterable[str]) -> bytes:
        return b"".join([self._digests.get(key, _NO_FIELD) for key in keys])


def constraints_of(metadata: Iterable[Any]) -> list[Any]:
    """Those of an `Annotated` that only bound a value, such as `Gt(0)`, and are alike in each process."""
    return [
        each
        for each in metadata
        if type(each).__module__ == "annotated_types"
        and all(
            type(getattr(each, name)) in (int, float) for name in getattr(each, "__slots__", ["__class__"])
        )
    ]


def _written(hint: Any) -> str:
    """A hint's text, which does not depend on the process, on modules' names or on how a union is spelt."""
    origin = get_origin(hint)
    args = get_args(hint)
    if origin is Annotated:
        return _written(args[0]) + "".join(map(repr, constraints_of(args[1:])))
    if origin in (Union, UnionType, Literal):
        return "|".join(sorted(map(repr if origin is Literal else _written, args)))
    name = getattr(origin or hint, "__name__", type(hint).__name__)
    return f"{name}[{','.join(map(_written, args))}]" if args else str(name)
