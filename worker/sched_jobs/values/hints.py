"""Annotations are evaluated here, as far as they can be. What cannot be evaluated allows any value."""

import collections.abc
import inspect
import sys
import typing
from collections.abc import Mapping
from contextlib import suppress
from functools import partial, reduce
from operator import or_
from types import SimpleNamespace
from typing import Any, get_args, get_origin

_QUALIFIERS = (typing.Annotated, typing.Final, typing.Required, typing.NotRequired)

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    # Annotations may name what is imported only for type checkers.
    signature_of = partial(inspect.signature, annotation_format=Format.FORWARDREF)
    _annotations_of = partial(get_annotations, format=Format.FORWARDREF)
else:
    signature_of = inspect.signature
    _annotations_of = inspect.get_annotations


def evaluate(annotation: Any, owner: Any) -> Any:
    """`owner` is where it was written. A name that is missing there allows any value, and spoils no other."""
    while not isinstance(owner, type) and isinstance(owner := inspect.unwrap(owner), partial):
        owner = owner.func
    module = sys.modules.get(getattr(owner, "__module__", ""))
    namespace = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
    names = {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
    holder = SimpleNamespace(__annotations__={"it": annotation})
    while True:
        try:
            return typing.get_type_hints(holder, namespace, names, include_extras=True)["it"]
        except NameError as error:
            if not error.name or error.name in names:
                return Any
            names[error.name] = _stand_in(error.name, owner)
        except Exception:  # An annotation may be any expression, or any text.
            return Any


def field_hints(hint: Any) -> dict[str, Any]:
    """The annotations of a class's fields, with what `hint` and its bases give its type variables."""
    classes = (get_origin(hint) or hint).__mro__
    variables = _variables_of(hint)
    for cls in classes:
        for base in vars(cls).get("__orig_bases__", ()):
            if get_origin(base) not in (typing.Generic, typing.Protocol):
                variables = _variables_of(_substitute(base, variables)) | variables
    return {
        name: _substitute(evaluate(annotation, cls), variables)
        for cls in reversed(classes)
        for name, annotation in _annotations_of(cls).items()
    }


def inner_hint(hint: Any) -> Any:
    """What an alias or a wrapper such as `Annotated` stands for. None if it is neither."""
    origin = get_origin(hint) or hint
    if origin in _QUALIFIERS and get_args(hint):
        return get_args(hint)[0]
    if isinstance(hint, typing.NewType):
        return hint.__supertype__
    if isinstance(hint, typing.TypeVar):
        return reduce(or_, (evaluate(each, hint) for each in hint.__constraints__ or [hint.__bound__ or Any]))
    if type(origin).__name__ == "TypeAliasType":  # typing_extensions has one of its own.
        with suppress(NameError):
            return _substitute(evaluate(origin.__value__, origin), _variables_of(hint))
        return Any
    if (
        isinstance(hint, type)
        and hint.__module__ == "pydantic.networks"
        and hint.__name__.startswith("IPvAny")
    ):
        kind = hint.__name__.removeprefix("IPvAny")
        return reduce(or_, (getattr(sys.modules["ipaddress"], f"IPv{version}{kind}") for version in (4, 6)))
    return None


def _stand_in(name: str, owner: Any) -> Any:
    """Linters move `Sequence` and its like under TYPE_CHECKING, and what they contain still matters."""
    if isinstance(nested := getattr(owner, name, None), type):
        return nested
    return getattr(collections.abc, name, None) or getattr(typing, name, _Unknown)


class _UnknownType(type):
    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __call__(cls, *_: Any, **__: Any) -> type:
        return cls

    __getitem__ = __call__

    def __instancecheck__(cls, _: Any) -> bool:
        return True


class _Unknown(metaclass=_UnknownType):
    """Everything is an instance of it, and it survives `np.ndarray` and `QuerySet[User]`."""


def _variables_of(hint: Any) -> dict[Any, Any]:
    return dict(zip(getattr(get_origin(hint), "__parameters__", ()), get_args(hint), strict=False))


def _substitute(hint: Any, variables: Mapping[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return variables.get(hint, hint)
    if variables and get_origin(hint) and (parameters := getattr(hint, "__parameters__", ())):
        return hint[tuple(variables.get(parameter, parameter) for parameter in parameters)]
    return hint
