"""A setting is a flag that may also come from a `SCHED_` variable or, failing that, from `[tool.sched]`."""

import os
from collections.abc import Callable, Collection, Mapping
from copy import copy
from datetime import timedelta
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from sched_protocol.locations import TABLE, read_table
from sched_protocol.text import quoted
from sched_supervisor.cli.output.exits import Exit, Failure

Callback = TypeVar("Callback", bound=Callable[..., Any])

HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
"""The context settings of every command."""

version_option = click.version_option(package_name="sched-supervisor", message="%(package)s %(version)s")

LISTS = frozenset({"modules", "crontab", "queues", "pool", "notify"})
KEYS = LISTS | {
    *("setup", "workers", "threads", "async-limit", "max-runs", "max-memory", "grace", "watch", "preload"),
    *("state", "store", "paused", "keep-runs", "keep-for", "keep-bytes", "socket-group", "listen", "web"),
    *("log-format", "log-level", "lease", "connect", "address"),
}
"""The keys of all three commands, which share the table. Each command takes the ones that it knows."""


def setting(flag: str, **attributes: Any) -> Callable[[Callback], Callback]:
    """An option with its `SCHED_` variable. Its key belongs in `KEYS`."""
    variable = "SCHED_" + flag.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_default=True, **attributes)


def together(*options: Callable[[Any], Any]) -> Callable[[Callback], Callback]:
    """Several options as one decorator."""

    def decorate(callback: Callback) -> Callback:
        for option in reversed(options):
            callback = option(callback)
        return callback

    return decorate


class Configured(click.Command):
    """This command's settings default to the project's. An error says where the bad value stands."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        keywords = ctx.default_map or {}
        if not ctx.resilient_parsing and {"--version", *ctx.help_option_names}.isdisjoint(args):
            project = {key.replace("-", "_"): value for key, value in project_settings().items()}
            ctx.default_map = {**project, **keywords}
        try:
            return super().parse_args(ctx, args)
        except click.BadParameter as error:
            if error.param and error.param.name in keywords:
                error.param_hint = error.param.name
            elif error.param and error.param.name:
                origins = {
                    ParameterSource.ENVIRONMENT: str(error.param.envvar),
                    ParameterSource.DEFAULT_MAP: f"{error.param.name.replace('_', '-')!r} in {TABLE}",
                }
                source = ctx.get_parameter_source(error.param.name)
                error.param_hint = origins.get(source) if source else None
            raise


def read_keywords(command: Configured, keywords: Mapping[str, object]) -> dict[str, Any]:
    """The command's options, with keywords in the place of flags. One that is None is not given.

    Raises TypeError for an unknown keyword, and ClickException for a bad setting.
    """
    params = {param.name: copy(param) for param in command.params if param.name and param.expose_value}
    given = {}
    for name, value in keywords.items():
        if name not in params:
            raise TypeError(f"Unknown setting {quoted(name)}. {_suggestion(name, params)}")
        if value is not None:
            given[name] = _as_typed(name, value, name)
            params[name].envvar = None  # It would beat the keyword, which Click takes as a default.
    return Configured(command.name, params=[*params.values()]).make_context("", [], default_map=given).params


def project_settings() -> dict[str, str | list[str]]:
    """The table by key, each value as it would be typed after its flag."""
    try:
        table = read_table()
    except ValueError as error:
        raise Failure(str(error), Exit.USAGE) from None
    settings: dict[str, str | list[str]] = {}
    for written, value in table.items():
        key = written.lower().replace("_", "-")
        if key not in KEYS:
            raise Failure(f"Unknown key {quoted(written)} in {TABLE}. {_suggestion(key, KEYS)}", Exit.USAGE)
        if key in settings:
            raise Failure(f"The key {quoted(key)} stands twice in {TABLE}.", Exit.USAGE)
        settings[key] = _as_typed(key, value, f"{quoted(key)} in {TABLE}")
    return settings


def _as_typed(key: str, value: object, place: str) -> str | list[str]:
    """Values become text for the flag's own parser to check: `int()` would take 2.5 and true for counts."""

    def text(item: object) -> str:
        match item:
            case bool():
                return str(item).lower()
            case str() | int() | float():
                return str(item)
            case os.PathLike():
                return os.fsdecode(item)
            case timedelta():
                return f"{item.total_seconds():f}"
        wanted = "a list of strings" if key in LISTS else "one string, number or boolean"
        raise Failure(f"{place} must be {wanted}.", Exit.USAGE)

    if key == "pool" and isinstance(value, Mapping):
        return [f"{queue}={text(count)}" for queue, count in value.items()]
    if key in LISTS:
        return [text(item) for item in (value if isinstance(value, list | tuple) else [value])]
    return text(value)


def _suggestion(key: str, known: Collection[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(key, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The keys are: {', '.join(sorted(known))}."
