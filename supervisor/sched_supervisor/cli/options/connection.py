"""Which supervisor a `sched` command is meant for, and a client of it."""

import os
import socket
from collections.abc import Callable
from typing import Any

import click

from sched_jobs import Client, SchedError
from sched_protocol.locations import OWNER_SOCKET, socket_path
from sched_supervisor.cli.output.exits import Exit, Failure
from sched_supervisor.cli.output.text import note

from .destination import address, given

PROBE_TIMEOUT = 5.0
"""A loop that answers nothing for this long has stalled."""
_COMPLETION_TIMEOUT = 0.5


def connect(*, patient: bool = False, timeout: float | None = None) -> Client:
    """Fails at once if no supervisor is running here. If `patient`, it waits for one that is restarting."""
    where = address()
    if is_local(where) and not listens(where):
        if not (patient and os.path.isdir(where)):
            raise Failure(
                f"No supervisor is running with the state folder {os.path.abspath(where)}. "
                "Start sched-supervisor, or name its folder with --state or SCHED_STATE.",
                Exit.UNREACHABLE,
            )
        note(f"Waiting for a supervisor at {os.path.abspath(where)}.")
    return Client(where, timeout=given("timeout") or timeout)


def is_local(where: str) -> bool:
    return "://" not in where


def listens(folder: str) -> bool:
    """Unlike a request, this tells a supervisor that is absent from one that is slow."""
    with socket.socket(socket.AF_UNIX) as probe, socket_path(folder, OWNER_SOCKET) as path:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as error:
            return isinstance(error, PermissionError | BlockingIOError)
    return True


def _completing(names: Callable[[Client], list[Any]]) -> Callable[..., list[str]]:
    def complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
        try:
            with ctx.scope(cleanup=False):
                found = names(connect(timeout=_COMPLETION_TIMEOUT))
        except (click.ClickException, SchedError, ValueError):
            return []
        return [item.name for item in found if item.name.startswith(typed) and item.name.isprintable()]

    return complete


complete_job = _completing(lambda client: client.jobs())
complete_queue = _completing(lambda client: client.queues())
