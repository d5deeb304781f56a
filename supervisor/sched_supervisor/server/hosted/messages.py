"""A host and its supervisor talk over a socket, which is the supervisor's standard input."""

from msgspec import Struct

from sched_supervisor.server.config import Config

HOSTED_ARGS = "SCHED_HOSTED_ARGS"
"""The arguments travel in this variable, as other users of the machine can read a command line."""
HOST_SCRIPT = "SCHED_HOST_SCRIPT"
"""This variable tells the workers which file the host runs as `__main__`."""

STOP, STOP_NOW = b"s", b"n"
"""The host sends these. Unlike a signal, a stop means the same however often it comes."""


class HostedArgs(Struct):
    config: Config
    host: int
    """The host's pid."""
    path: list[str]
    """The host's `sys.path`."""


class Ready(Struct, tag=True):
    """The workers have booted, and the supervisor leads or stands by."""


class FolderTaken(Struct, tag=True):
    """Another supervisor holds the state folder, so this one exits."""


class Failed(Struct, tag=True):
    cause: str


Report = Ready | FolderTaken | Failed
