"""A setting is a flag that may also come from a `SCHED_` variable or, failing that, from `[tool.sched]`."""

from collections.abc import Callable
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
    *("setup", "workers", "threads", "async-limit", "max-runs", "max-memory", "grace", "watch"),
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
        if not ctx.resilient_parsing and {"--version", *ctx.help_option_names}.isdisjoint(args):
            ctx.default_map = {key.replace("-", "_"): value for key, value in project_settings().items()}
        try:
            return super().parse_args(ctx, args)
        except click.BadParameter as error:
            if error.param and error.param.name:
                origins = {
                    ParameterSource.ENVIRONMENT: str(error.param.envvar),
                    ParameterSource.DEFAULT_MAP: f"{error.param.name.replace('_', '-')!r} in {TABLE}",
                }
                source = ctx.get_parameter_source(error.param.name)
                error.param_hint = origins.get(source) if source else None
            raise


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
            raise Failure(f"Unknown key {quoted(written)} in {TABLE}. {_suggestion(key)}", Exit.USAGE)
        if key in settings:
            raise Failure(f"The key {quoted(key)} stands twice in {TABLE}.", Exit.USAGE)
        settings[key] = _texts(key, value) if key in LISTS else _text(key, value)
    return settings


def _texts(key: str, value: object) -> list[str]:
    if key == "pool" and isinstance(value, dict):
        return [f"{queue}={_text(key, count)}" for queue, count in value.items()]
    return [_text(key, item) for item in (value if isinstance(value, list) else [value])]


def _text(key: str, value: object) -> str:
    """Values become text for the flag's own parser to check: `int()` would take 2.5 and true for counts."""
    if not isinstance(value, str | int | float):
        wanted = "a list of strings" if key in LISTS else "one string, number or boolean"
        raise Failure(f"{quoted(key)} in {TABLE} must be {wanted}.", Exit.USAGE)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _suggestion(key: str) -> str:
    from difflib import get_close_matches

    close = get_close_matches(key, KEYS, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The keys are: {', '.join(sorted(KEYS))}."
