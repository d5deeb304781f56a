"""A worker describes its jobs' parameters for the dashboard's form. Applications never pay for that."""

import inspect
import json
import linecache
import re
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from msgspec.structs import replace

from sched_jobs.define.job import Job
from sched_jobs.values.hints import evaluate, inner_hint, signature_of
from sched_protocol.jobs import JobSpec
from sched_protocol.type_names import PLAIN_TYPES

_SECRET_NAME = re.compile(
    r"passw|passphrase|secret|credential|(?:key|token)$|(?:^|_)(?:auth|cookie|dsn|key|pass|pin|pwd|salt|token)(?:_|$)",
    re.IGNORECASE,
)
_HARMLESS_TEXT = re.compile(r"[\w .,/%+*-]{1,24}")
_SIGNATURE_LINES = 40
_LONGEST = 200
_DEEPEST = 5


def described_spec(job: Job[Any, Any]) -> JobSpec:
    hints = []
    if job.spec.parameters:
        for parameter in signature_of(job.function).parameters.values():
            with suppress(Exception):  # No annotation or default may stop a boot.
                if any(hint := (_annotation(parameter, job.function), _default(parameter, job.function))):
                    hints.append((parameter.name, *hint))
    return replace(job.spec, hints=tuple(hints)) if hints else job.spec


def _annotation(parameter: inspect.Parameter, function: Callable[..., Any]) -> str:
    if parameter.annotation is parameter.empty:
        return ""
    text = _written(evaluate(parameter.annotation, function), _DEEPEST)
    return text if len(text) <= _LONGEST else ""


def _written(hint: Any, depth: int) -> str:
    """Aliases are spelled out, down to a depth, as they may contain themselves."""
    if hint is None or hint is NoneType or hint is ...:
        return "..." if hint is ... else "None"
    if not depth:
        return "Any"
    if (inner := inner_hint(hint)) is not None:
        return _written(inner, depth - 1)
    origin = get_origin(hint) or hint
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, get_args(hint)))}]"
    args = [_written(arg, depth - 1) for arg in get_args(hint)]
    if origin in (Union, UnionType):
        return " | ".join(args)
    name = getattr(origin, "__name__", "Any").replace("_Unknown", "Any")
    if (
        name in PLAIN_TYPES and origin.__module__ != PLAIN_TYPES[name]
    ):  # It only shares the name of a plain type.
        name = f"{origin.__module__}.{name}"
    return f"{name}[{', '.join(args)}]" if args else name


def _default(parameter: inspect.Parameter, function: Callable[..., Any]) -> str:
    """A default may be a secret, so text is shown only if it is short, plain and written in the signature."""
    value = parameter.default
    is_member = isinstance(value, Enum)
    value = value.value if is_member else value
    kind = type(value)
    if kind in (NoneType, bool) or (kind in (str, list, tuple, dict) and not value):
        return json.dumps(value)
    if _SECRET_NAME.search(parameter.name):
        return ""
    is_plain_text = kind is str and _HARMLESS_TEXT.fullmatch(value)
    if kind in (int, float) or (is_plain_text and (is_member or _is_written(value, function))):
        return json.dumps(value, ensure_ascii=False)[:_LONGEST]
    return ""


def _is_written(text: str, function: Callable[..., Any]) -> bool:
    if not (code := getattr(inspect.unwrap(function), "__code__", None)):
        return False
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :][:_SIGNATURE_LINES]
    return any(re.search(rf"""=\s*["']{re.escape(text)}["']""", line) for line in lines)
