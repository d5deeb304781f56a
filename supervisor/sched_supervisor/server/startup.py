"""These steps of the start can fail in ways that the user must put right."""

import grp
import logging
import os
import socket
import stat

log = logging.getLogger("sched")


class CannotStart(Exception):
    """The supervisor cannot start. The command logs this message and exits with 1, and a block raises it."""


def listen_on(flag: str, host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise CannotStart(f"{flag} cannot listen on {host}:{port}: {error.strerror}") from None


def group_id(name: str) -> int:
    try:
        return int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid
    except KeyError:
        raise CannotStart(f"--socket-group: there is no group named {name}") from None


def warn_if_systemd_shuts_out(group: int, state: str) -> None:
    """Before each command of a unit, systemd resets its StateDirectory to what we find at the start."""
    managed = [os.path.realpath(path) for path in os.environ.get("STATE_DIRECTORY", "").split(":") if path]
    if os.path.realpath(state) in managed and os.path.isdir(state):
        found = os.stat(state)
        if found.st_gid != group or not found.st_mode & stat.S_IXGRP:
            log.warning(
                "systemd will close the state folder to --socket-group at each reload and restart. "
                "Make that group the unit's Group=, and set StateDirectoryMode=0710."
            )
