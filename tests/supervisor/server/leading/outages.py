"""Ways in which a store stops answering. Each is a context that begins once the supervisor is held up."""

import socket
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, suppress

import psycopg

from sched_jobs import Client, Unreachable
from sched_protocol.inbox.postgres import SCHEMA
from sched_supervisor.store.location import DEFAULT_FILE
from tests.harness import TIMEOUT, wait_until


class Proxy:
    """Relays to a port on loopback, unless it is silent. Each message to that port takes `delay` seconds."""

    def __init__(self, target):
        self._target, self._speaking = target, threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._is_holding = [], False
        self.delay = 0.0
        self.port = self._listener.getsockname()[1]
        self._speaking.set()
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def silence(self, cut=False):
        """With `cut`, the connections end, so it is the new ones that hang."""
        self._is_holding = False
        self._speaking.clear()
        try:
            if cut:
                _shut(*self._sockets)
            wait_until(lambda: self._is_holding, what="a message to the database")
            yield
        finally:
            self._speaking.set()

    def close(self):
        _shut(self._listener, *self._sockets)
        for each in self._listener, *self._sockets:
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._target))
                self._sockets += ends
                for source, sink in ends, ends[::-1]:
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=(source, sink), daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                self._is_holding |= not self._speaking.is_set()
                self._speaking.wait()
                if self.delay and sink.getpeername()[1] == self._target:
                    time.sleep(self.delay)
                sink.sendall(data)
        _shut(source, sink)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


@contextmanager
def blocked_statement(supervisor, url):
    """Yields a function that tells whether that same statement is still waiting."""
    blocked = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"
    with psycopg.connect(url) as connection:
        connection.execute(f"LOCK TABLE {SCHEMA}.leader")
        wait_until(lambda: _try_to_write(supervisor) or connection.execute(blocked).fetchone())
        yield lambda: "Nothing can be recorded" not in supervisor.log


@contextmanager
def locked_file(supervisor):
    with closing(sqlite3.connect(supervisor.state / DEFAULT_FILE, timeout=TIMEOUT)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        wait_until(lambda: _try_to_write(supervisor) or "locked by another program" in supervisor.log)
        yield


def _try_to_write(supervisor):
    with suppress(Unreachable):
        Client(str(supervisor.state), timeout=0.1).resume()
