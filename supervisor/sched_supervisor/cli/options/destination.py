"""The options by which `sched` finds its supervisor."""

import os
from typing import Any

import click

from sched_protocol.locations import DEFAULT_STATE

from .project import project_settings
from .types import DURATION, FOLDER


def _remember(ctx: click.Context, param: click.Parameter, value: Any) -> None:
    if value is not None:
        ctx.meta[f"sched.{param.name}"] = value


def destination_options(hidden: bool = False) -> list[click.Option]:
    options: dict[str, dict[str, Any]] = {
        "--state": {
            "type": FOLDER,
            "help": "A local supervisor's state folder.  [SCHED_STATE; default: .sched]",
        },
        "--address": {
            "metavar": "tcp://HOST:PORT",
            "help": "A remote supervisor.  [SCHED_ADDRESS, SCHED_KEY]",
        },
        "--timeout": {"type": DURATION, "help": "How long to wait for an answer.  [SCHED_TIMEOUT]"},
    }
    return [
        click.Option([flag], callback=_remember, expose_value=False, hidden=hidden, **attributes)
        for flag, attributes in options.items()
    ]


def given(name: str) -> Any:
    """The value of one of these options, from its flag or else its variable."""
    return _flag(name) or _variable(name)


def address() -> str:
    """A state folder or the addresses of remote supervisors. The project's file is read only if need be."""
    for source in _flag, _variable, _key:
        if found := source("address") or source("state"):
            return os.path.expanduser(str(found))
    return DEFAULT_STATE


def _flag(name: str) -> Any:
    return click.get_current_context().meta.get(f"sched.{name}")


def _variable(name: str) -> Any:
    return os.environ.get(f"SCHED_{name.upper()}")


def _key(name: str) -> Any:
    return project_settings().get(name)
