"""Annotations are evaluated here, as far as they can be. What cannot be evaluated allows any value."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from inspect import signature, unwrap
from types import SimpleNamespace
from typing import (
    Annotated,
    Any,
    Final,
    Generic,
    NewType,
    NotRequired,
    Protocol,
    Required,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

Namespace = dict[str, Any]
_QUALIFIERS = (Annotated, Final, Required, NotRequired)

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # Annotations may name what is imported only for type checkers.
    signature_of = partial(signature, annotation_format=Format.FORWARDREF)
else:
    signature_of = signature


def namespace_of(function: Callable[..., Any]) -> Namespace:
    """The globals in which the function's annotations were written."""
    while isinstance(function := unwrap(function), partial):
        function = function.func
    return getattr(function, "__globals__", None) or _module_namespace(function)


def evaluate(annotation: Any, namespace: Namespace) -> Any:
    return _hints_of(SimpleNamespace(__annotations__={"it": annotation}), namespace).get("it", Any)


def field_hints(hint: Any) -> dict[str, Any]:
    """The annotations of a class's fields, with what `hint` and its bases give its type variables."""
    cls = get_origin(hint) or hint
    variables = _variables_of(hint)
    for each in cls.__mro__:
        for base in vars(each).get("__orig_bases__", ()):
            if get_origin(base) not in (Generic, Protocol):
                variables = _variables_of(_substitute(base, variables)) | variables
    return {name: _substitute(field, variables) for name, field in _hints_of(cls, None).items()}


def inner_hint(hint: Any) -> Any:
    """What an alias or a wrapper such as `Annotated` stands for. None if it is neither."""
    origin = get_origin(hint) or hint
    if origin in _QUALIFIERS and get_args(hint):
        return get_args(hint)[0]
    if isinstance(hint, NewType):
        return hint.__supertype__
    if isinstance(hint, TypeVar):
        return evaluate(hint.__bound__, _module_namespace(hint)) if hint.__bound__ else Any
    if type(origin).__name__ == "TypeAliasType":  # typing_extensions has one of its own.
        with suppress(NameError):
            return _substitute(evaluate(origin.__value__, _module_namespace(origin)), _variables_of(hint))
        return Any
    return None


def _hints_of(owner: Any, namespace: Namespace | None) -> dict[str, Any]:
    """A name that is imported only for type checkers allows any value, and spoils no other."""
    missing: Namespace = {}
    while True:
        try:
            return get_type_hints(owner, namespace, missing or None, include_extras=True)
        except NameError as error:
            if not error.name or error.name in missing:
                return {}
            nested = getattr(owner, error.name, None)
            missing[error.name] = nested if isinstance(nested, type) else _Unknown
        except Exception:  # An annotation may be any expression, or any text.
            return {}


class _UnknownType(type):
    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, _: Any) -> type:
        return cls

    def __instancecheck__(cls, _: Any) -> bool:
        return True


class _Unknown(metaclass=_UnknownType):
    """Everything is an instance of it, and it survives `np.ndarray` and `QuerySet[User]`."""


def _module_namespace(thing: Any) -> Namespace:
    return getattr(sys.modules.get(getattr(thing, "__module__", "")), "__dict__", {})


def _variables_of(hint: Any) -> dict[Any, Any]:
    return dict(zip(getattr(get_origin(hint), "__parameters__", ()), get_args(hint), strict=False))


def _substitute(hint: Any, variables: Mapping[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return variables.get(hint, hint)
    if variables and get_origin(hint) and (parameters := getattr(hint, "__parameters__", ())):
        return hint[tuple(variables.get(parameter, parameter) for parameter in parameters)]
    return hint
