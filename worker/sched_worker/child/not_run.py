"""A decorator can keep a job's body from running at all, and such an attempt is no success."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from inspect import GEN_CREATED, getgeneratorstate, unwrap
from types import AsyncGeneratorType, CodeType, CoroutineType, FunctionType, GeneratorType
from typing import Any
from weakref import WeakKeyDictionary

from sched_jobs.attempt import Context, current
from sched_worker.system.patching import IMPORTLIB, wrap

_MOST_DECORATORS = 5

_dropped: WeakKeyDictionary[Context, set[CodeType]] = WeakKeyDictionary()
"""The code of the coroutines that each attempt has made and never awaited."""


def why_not_run(function: Callable[..., Any], context: Context, result: Any) -> str | None:
    """This is asked of a job that has returned."""
    if _dropped and (codes := _dropped.pop(context, None)) and (own := codes & _bodies_of(function)):
        return (
            f"none of {own.pop().co_name} ran: a decorator called it, and neither awaited nor returned that"
        )
    if result is not None and (code := _unstarted_code(result)) and code in _bodies_of(function):
        return f"none of {code.co_name} ran: it yields, and a decorator has only returned its generator"
    return None


@cache
def watch_coroutines() -> None:
    """Python reports each coroutine that was never awaited to this function, and has no other hook."""
    wrap(warnings, "_warn_unawaited_coroutine", _note_dropped, IMPORTLIB)


def _note_dropped(original: Callable[[Any], None], coroutine: "CoroutineType[Any, Any, Any]") -> None:
    if context := current.get():
        _dropped.setdefault(context, set()).add(coroutine.cr_code)
    original(coroutine)


def _unstarted_code(result: Any) -> CodeType | None:
    generator = getattr(result, "gen", None) if type(result).__module__ == "contextlib" else result
    if type(generator) is GeneratorType and getgeneratorstate(generator) == GEN_CREATED:
        return generator.gi_code
    return generator.ag_code if type(generator) is AsyncGeneratorType else None


def _bodies_of(function: Any, depth: int = 0) -> set[CodeType]:
    """A decorator without `functools.wraps` shows what it wraps only in its closure."""
    if not isinstance(function := unwrap(function), FunctionType):
        return set()
    bodies = {function.__code__}
    for cell in function.__closure__ or () if depth < _MOST_DECORATORS else ():
        with suppress(ValueError):  # The cell is empty.
            if isinstance(cell.cell_contents, FunctionType):
                bodies |= _bodies_of(cell.cell_contents, depth + 1)
    return bodies
