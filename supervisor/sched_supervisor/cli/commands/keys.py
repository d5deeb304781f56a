"""`sched keys` manages the keys of remote workers and clients."""

from typing import get_args

import click

from sched_protocol.records import Role
from sched_protocol.remote.keys import Key, new_secret, public_half
from sched_protocol.requests import AddKey, ListKeys, RevokeKey
from sched_protocol.text import quoted
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.output.exits import Exit, Failure
from sched_supervisor.cli.output.json import json_option, print_array
from sched_supervisor.cli.output.text import note, say, table
from sched_supervisor.cli.output.wording import in_full


@click.group()
def keys() -> None:
    """Make, list and revoke the keys of remote workers and clients."""


@keys.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(get_args(Role), case_sensitive=False),
    required=True,
    help="A client enqueues and reads. A worker also runs jobs. An admin may use every command.",
)
def add(name: str, role: Role) -> None:
    """Make a key, and print it. It is not kept, so it cannot be shown again.

    \b
    Example:
      sched keys add mailers --role worker
      SCHED_KEY=sched_... sched-worker --connect tcp://10.0.0.5:7700    # on another machine
    """
    secret = new_secret()
    server = connect().request(AddKey(name.strip(), role, public_half(secret)))
    note(f"Set SCHED_KEY to this {role} key. It is a secret, and is shown only now.")
    say(Key(secret, server).write())


@keys.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List the keys by name and role."""
    found = connect().request(ListKeys())
    if as_json:
        print_array(found)
    else:
        rows = ((key.name, key.role, in_full(key.made_at)) for key in found)
        table(("KEY", "ROLE", "MADE"), rows, "There are no keys. Make one with `sched keys add`.")


@keys.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Revoke a key, and cut off those who are connected with it."""
    if not connect().request(RevokeKey(name.strip())):
        raise Failure("There is no key of that name. `sched keys list` shows the names.", Exit.NOT_FOUND)
    say(f"Revoked the key {quoted(name)}.")
