"""`sched keys` manages the keys of remote workers and clients."""

from typing import get_args

import click

from sched_jobs import checks
from sched_protocol.records import Role
from sched_protocol.remote.keys import Key, new_secret, public_half
from sched_protocol.requests import AddKey, ListKeys, RevokeKey
from sched_protocol.text import quoted
from sched_supervisor.cli.options.key_requests import ask_about_keys
from sched_supervisor.cli.output.exits import Exit, Failure
from sched_supervisor.cli.output.json import json_option, print_array
from sched_supervisor.cli.output.text import note, say, table
from sched_supervisor.cli.output.wording import in_full

store_option = click.option(
    "--store", metavar="URL", help="The store to use if no supervisor runs here.  [SCHED_STORE]"
)


@click.group()
def keys() -> None:
    """Make, list and revoke the keys of remote workers and clients. No supervisor has to be running."""


@keys.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(get_args(Role), case_sensitive=False),
    required=True,
    help="A client enqueues, reads and cancels. A worker also runs jobs. An admin may use every command.",
)
@store_option
def add(name: str, role: Role, store: str | None) -> None:
    """Make a key, and print it. It is not kept, so it cannot be shown again.

    \b
    Example:
      sched keys add mailers --role worker
      SCHED_KEY=sched_... sched-worker --connect tcp://10.0.0.5:7700    # on another machine
    """
    secret = new_secret()
    server = ask_about_keys(AddKey(_checked(name), role, public_half(secret)), store)
    note(f"Set SCHED_KEY to this {role} key. It is a secret, and is shown only now.")
    say(Key(secret, server).write())


@keys.command("list")
@json_option
@store_option
def list_keys(as_json: bool, store: str | None) -> None:
    """List the keys by name and role."""
    found = ask_about_keys(ListKeys(), store)
    if as_json:
        print_array(found)
    else:
        rows = ((key.name, key.role, in_full(key.made_at)) for key in found)
        table(("KEY", "ROLE", "MADE"), rows, "There are no keys. Make one with `sched keys add`.")


@keys.command()
@click.argument("name")
@store_option
def revoke(name: str, store: str | None) -> None:
    """Revoke a key, and cut off those who are connected with it."""
    if not ask_about_keys(RevokeKey(_checked(name)), store):
        raise Failure("There is no key of that name. `sched keys list` shows the names.", Exit.NOT_FOUND)
    say(f"Revoked the key {quoted(name)}.")


def _checked(name: str) -> str:
    return checks.name(name.strip(), "the key's name")
