"""These steps of the start can fail in ways that the user must put right."""

import grp
import socket


class CannotStart(Exception):
    """The supervisor logs this message, and exits with 1."""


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
