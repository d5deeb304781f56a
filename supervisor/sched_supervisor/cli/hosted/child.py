"""A host holds its supervisor's process by a socket, through which it gives orders and gets reports."""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

import msgspec
import psutil

from sched_protocol.wire import Deframer
from sched_supervisor.server.hosted.messages import HOSTED_ARGS, HostedArgs, Report
from sched_worker.system.process_tree import describe_exit

_READ_BYTES = 64 * 1024

_decode = msgspec.msgpack.Decoder(Report).decode


class Child:
    def __init__(self, args: HostedArgs, environment: Mapping[str, str], folder: str) -> None:
        """Start it in that working directory. Raises OSError."""
        self._deframer = Deframer()
        self._channel, theirs = socket.socketpair()
        os.set_blocking(theirs.fileno(), True)  # It is not under gevent, or with a default timeout.
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "sched_supervisor.server.hosted"],
                env={**environment, HOSTED_ARGS: msgspec.json.encode(args).decode()},
                cwd=folder,
                stdin=theirs.fileno(),
            )
        except OSError:
            self._channel.close()
            raise
        finally:
            theirs.close()
        self._channel.setblocking(False)
        self.pid = self._process.pid

    def ending(self) -> str | None:
        """How it has exited, or None while it runs."""
        # Gunicorn's master reaps every child. Popen then assumes the code 0, and gevent's never finds out.
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE:
                return None
        return describe_exit(code) if (code := self._process.poll()) else "exited"

    def kill(self) -> None:
        self._process.kill()

    def send(self, order: bytes) -> None:
        with suppress(OSError):  # It may have exited.
            self._channel.send(order)

    def new_reports(self) -> list[Report]:
        reports: list[Report] = []
        with suppress(OSError):
            while data := self._channel.recv(_READ_BYTES):
                reports += map(_decode, self._deframer.feed(data))
        return reports

    def close(self) -> None:
        self._channel.close()
