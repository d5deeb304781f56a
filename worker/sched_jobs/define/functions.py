"""A job's name, parameters and summary are read from its function."""

import inspect
import os
import sys
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from sched_jobs.values.hints import signature_of
from sched_protocol.jobs import Parameters, parameters_of
from sched_protocol.text import clip, quoted

_SUMMARY_CHARACTERS = 200


class Traits(NamedTuple):
    is_async: bool
    parameters: Parameters | None
    summary: str


def traits_of(function: Callable[..., Any]) -> Traits:
    return _inspect_cached(function) if isinstance(function, Hashable) else _inspect(function)


def name_of(function: Callable[..., Any]) -> str:
    """`module.function`, with the module named as a worker will import it."""
    if not hasattr(function, "__name__"):
        raise ValueError(f"{quoted(function)} has no name of its own: give the job one with name=")
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        main = sys.modules[module]
        if main.__spec__:
            module = main.__spec__.name
        elif path := getattr(main, "__file__", None):
            module, _ = module_of(path)
    return f"{module}.{function.__name__}"


def module_of(file: str) -> tuple[str, str]:
    """The name that importing a file gives it, and the folder from which it is imported."""
    from pathlib import Path

    path = Path(os.path.abspath(file))
    root = path.parent
    for folder in path.parents:
        # Programs in the working directory import from there, whatever __init__.py lies in it.
        is_start = folder == Path.cwd() and str(folder.parent) not in sys.path
        if is_start or not folder.name.isidentifier():
            break
        if (folder / "__init__.py").is_file():
            root = folder.parent
        elif not folder.parent.is_relative_to(Path.cwd()):
            break  # Only inside the project may a package have a subfolder with no __init__.py.
    return ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"), str(root)


def _inspect(function: Callable[..., Any]) -> Traits:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{quoted(function)} cannot be a job: it yields, so calling it would run none of it")
    try:
        parameters = parameters_of(signature_of(function))
    except ValueError:  # Some functions that are written in C have no signature.
        parameters = None
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    documented = function.func if isinstance(function, partial) else function
    summary = (documented.__doc__ or "").strip().partition("\n")[0]
    return Traits(is_async, parameters, clip(summary, _SUMMARY_CHARACTERS))


_inspect_cached = lru_cache(maxsize=64)(_inspect)
