"""A call is typed on the command line as arguments in JSON, and as flags for the options of its runs."""

import json
from collections.abc import Iterable
from typing import Any

import click

from sched_protocol.text import quoted

from .selection import complete_queue
from .settings import together
from .types import DURATION, SINCE

TAKES_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}
"""Context settings under which `-5` is an argument, and not an unknown flag."""

call_argument = click.argument("arguments", nargs=-1, metavar="[JSON_ARG | NAME=JSON_ARG]...")
run_options = together(
    click.option(
        "--queue", metavar="NAME", shell_complete=complete_queue, help="Instead of the job's queue."
    ),
    click.option("--priority", type=int, metavar="N", help="Higher goes first."),
    click.option("--timeout", type=DURATION, help="End an attempt that takes longer."),
    click.option(
        "--expires", type=SINCE, metavar="DURATION|DATETIME", help="Cancel it unless started by then."
    ),
    click.option("--limit-key", metavar="KEY", help="Limits and fair shares go by this key."),
)
"""An enqueue and a schedule both take these."""


def read_call(words: Iterable[str]) -> tuple[list[Any], dict[str, Any]]:
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        refuse_flag(name)
        if not (equals and name.isidentifier()):
            args.append(read_json(word))
        elif name in kwargs:
            raise click.UsageError(f"The argument {name} is given twice.")
        else:
            kwargs[name] = read_json(text)
    return args, kwargs


def read_json(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise click.UsageError(f"The argument {quoted(text)} is nested too deeply.") from None
    except ValueError as error:
        is_meant_as_json = text.startswith(("{", "[", '"'))
        hint = f": {error}" if is_meant_as_json else """. Write text with its quotes: '"text"'"""
        raise click.UsageError(f"The argument {quoted(text)} is not JSON{hint}") from None


def refuse_flag(word: str) -> None:
    """A command that takes negative numbers gets its misspelt flags as arguments too."""
    if word.startswith("--"):
        from difflib import get_close_matches  # Only a mistake should pay for the import.

        flags = [flag for param in click.get_current_context().command.params for flag in param.opts]
        raise click.NoSuchOption(word, possibilities=get_close_matches(word, flags, n=1))
