"""A worker wraps some functions of other modules, where Python has no hook for what it must know."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import update_wrapper
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import BuiltinFunctionType, ModuleType
from typing import Any

IMPORTLIB = "<frozen importlib._bootstrap>"
"""A warning passes over the frames of this file, and names their caller."""
FIND_AND_LOAD = "_find_and_load"
"""Each first import of a module goes through this function of importlib's."""


def wrap(owner: Any, name: str, wrapper: Callable[..., Any], file: str | None = None) -> None:
    """From now on, a call of the function goes to `wrapper`, with the original as its first argument.

    With a `file`, the call's frames pass for that file's.
    """
    original = getattr(owner, name)

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    if file:
        pass_for(file, wrapped, wrapper)
    is_builtin = isinstance(original, BuiltinFunctionType)
    replacement = update_wrapper(_Builtin(wrapper, original) if is_builtin else wrapped, original)
    if isinstance(owner, ModuleType):
        replacement.__module__ = owner.__name__  # pickle looks for it there.
    setattr(owner, name, replacement)


@contextmanager
def wrapping(owner: Any, name: str, wrapper: Callable[..., Any], file: str | None = None) -> Iterator[None]:
    """Wrap the function for the block alone."""
    original = getattr(owner, name)
    wrap(owner, name, wrapper, file)
    try:
        yield
    finally:
        setattr(owner, name, original)


def pass_for(file: str, *functions: Any) -> None:
    """Code that looks up the stack for its caller knows `logging` and `importlib` by their files."""
    for function in functions:
        function = getattr(function, "__func__", function)
        function.__code__ = function.__code__.replace(co_filename=file)


def when_imported(name: str, callback: Callable[[Any], None]) -> None:
    """Call back with the module once it is there. A worker that never imports it pays nothing for it."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


class _Builtin:
    """Like the function that it stands for, it does not become a method in a class."""

    __name__: str

    def __init__(self, wrapper: Callable[..., Any], original: Callable[..., Any]) -> None:
        self._wrapper = wrapper
        self._original = original

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(self._original, *args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__


class _Finder:
    def __init__(self, name: str, callback: Callable[[Any], None]) -> None:
        self._name = name
        self._callback = callback
        self._is_finding = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader:
            wrap(spec.loader, "exec_module", self._execute)
        return spec

    def _execute(self, original: Callable[[ModuleType], None], module: ModuleType) -> None:
        original(module)
        if module.__name__ == self._name and self in sys.meta_path:  # A loader may serve other modules too.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            self._callback(module)
