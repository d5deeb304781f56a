"""The `sched` command imports only the subcommand that is used, so that it starts quickly."""

import sys
from importlib import import_module
from io import TextIOWrapper
from itertools import groupby
from typing import Any

import click

from .options.connection import destination_options
from .options.settings import HELP, version_option
from .output.exits import errors_as_exits

# Each row has a section of the help, a module of `commands/`, and the commands that the module defines.
_COMMANDS = [
    ("Look", "listings", ["jobs", "queues", "workers", "runs"]),
    ("Look", "failures", ["failures"]),
    ("Look", "why", ["why"]),
    ("Look", "next_slots", ["next"]),
    ("Runs", "runs", ["run", "find", "show", "logs", "events"]),
    ("Runs", "send", ["send"]),
    ("Runs", "call", ["call"]),
    ("Runs", "changes", ["cancel", "retry", "delete"]),
    ("Schedules", "schedules", ["schedule"]),
    ("Schedules", "backfill", ["backfill"]),
    ("Schedules", "pauses", ["pause", "resume"]),
    ("Supervisor", "service", ["status", "health", "reload", "stop"]),
    ("Supervisor", "store", ["backup", "migrate"]),
    ("Set-up", "keys", ["keys"]),
    ("Set-up", "check", ["check"]),
    ("Set-up", "completion", ["completion"]),
]
_SECTIONS = {name: section for section, _, names in _COMMANDS for name in names}
_MODULES = {name: module for _, module, names in _COMMANDS for name in names}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # Click suggests from the commands that are loaded, so a misspelling loads them all.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            self._load(name)
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for section, names in groupby(_SECTIONS, key=_SECTIONS.__getitem__):
            rows = [(name.ljust(width), self._load(name).get_short_help_str(80)) for name in names]
            with formatter.section(section):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        with errors_as_exits():
            return super().invoke(ctx)

    def _load(self, name: str) -> click.Command:
        if name not in self.commands:
            members = vars(import_module(f".commands.{_MODULES[name]}", __package__)).values()
            command = next(each for each in members if isinstance(each, click.Command) and each.name == name)
            _accept_destination(command)
            self.add_command(command)
        return self.commands[name]


def _accept_destination(command: click.Command) -> None:
    """Take `--state DIR` and its like after the command's name too, unless it has such a flag of its own."""
    own = {flag for param in command.params for flag in param.opts}
    command.params += [option for option in destination_options(hidden=True) if own.isdisjoint(option.opts)]
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            _accept_destination(subcommand)


_EPILOG = """\b
Examples:
  sched run mail.send '"a@example.org"' --wait
  sched runs --state failed --since 1h
  sched runs --search order=4711
  sched why reports.nightly
  sched next '30 2 * * MON-FRI' --tz Europe/Berlin

\b
Exit codes: 0 done, 1 failed, 2 bad input, 3 no supervisor answered,
4 no such job or run, 5 not allowed, 130 interrupted.
"""


@click.group("sched", cls=LazyGroup, context_settings=HELP, params=destination_options(), epilog=_EPILOG)
@version_option
def main() -> None:
    """See and steer a sched-supervisor. `sched COMMAND --help` tells more."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
