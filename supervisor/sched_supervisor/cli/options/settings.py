"""Flags that may also come from a `SCHED_` variable or, failing that, from `[tool.sched]`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from sched_protocol.project import TABLE

from .project import project_settings

Callback = TypeVar("Callback", bound=Callable[..., Any])

HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
"""The context settings of every command."""

version_option = click.version_option(package_name="sched-supervisor", message="%(package)s %(version)s")


def setting(flag: str, **attributes: Any) -> Callable[[Callback], Callback]:
    """An option with its `SCHED_` variable. Its key belongs in `project.KEYS`."""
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
    """A command whose settings default to the project's. An error says where the bad value stands."""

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
