"""A worker wraps some functions of other modules, where Python has no hook for what it must know."""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """From now on, a call of the function goes to `wrapper`, with the original as its first argument."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    if isinstance(owner, ModuleType):
        wrapped.__module__ = owner.__name__  # pickle looks for it there.
    setattr(owner, name, wrapped)


def when_imported(name: str, callback: Callable[[Any], None]) -> None:
    """Call back with the module once it is there. A worker that never imports it pays nothing for it."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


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
