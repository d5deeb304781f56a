"""`register_type` teaches this process how the objects of a class travel."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from sched_protocol.text import quoted
from sched_protocol.values.types import extension_type

T = TypeVar("T")

_PLAIN = (object, type(None), bool, float, str, bytes, list, dict)


class Registration(NamedTuple):
    cls: type
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


registrations: list[Registration] = []
"""It only grows, so its length shows whether what was worked out from it is still good."""


def register_type(cls: type[T], *, encode: Callable[[T], Any], decode: Callable[[Any], T]) -> None:
    """Carry this class wherever a job's annotation names it. `encode` gives plain data, for `decode`.

    Call it in a module that both the workers and the application import.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_type takes a class, not {quoted(cls)}")
    if cls in _PLAIN or extension_type(cls):
        raise ValueError(f"{cls.__name__} is carried already, and cannot be registered")
    if not (callable(encode) and callable(decode)):
        raise TypeError("encode and decode must be functions")
    registrations.append(Registration(cls, encode, decode))


def registration_of(cls: type) -> Registration | None:
    """The latest for the class itself, or else for its nearest base."""
    return next((each for base in cls.__mro__ for each in reversed(registrations) if each.cls is base), None)
