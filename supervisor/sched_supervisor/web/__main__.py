"""`python -m sched_supervisor.web FD HOST` serves on a socket that the supervisor has bound."""

import os
import socket
import sys

import uvicorn

from sched_supervisor import sidecar

from .app import build_app
from .auth import Access
from .reader import read_prefix


def main() -> None:
    descriptor, host = sys.argv[1:]
    listener = socket.socket(fileno=int(descriptor))
    address, port = listener.getsockname()[:2]
    names = [host, *os.environ.get("SCHED_WEB_HOSTS", "").split(",")]
    access = Access(os.environ["SCHED_WEB_TOKEN"], address, port, names)
    app = build_app(os.environ["SCHED_STATE"], access, read_prefix(os.environ.get("SCHED_WEB_PREFIX", "")))
    # No access log: the link carries the token.
    config = uvicorn.Config(app, log_config=None, access_log=False, server_header=False, ws="none")
    sidecar.run(lambda: uvicorn.Server(config).run([listener]))


main()
