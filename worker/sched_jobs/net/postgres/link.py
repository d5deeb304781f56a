"""The PostgreSQL link reaches the leader through its store, so it needs neither a key nor an open port."""

import os
from time import monotonic

from sched_jobs.net.io import Waits
from sched_jobs.net.pending import PendingResult
from sched_jobs.net.retry import NoReply

from .carrier import Carrier, Errand, Put, Question
from .server import PEER_TIMEOUT, Server

# Each process has its own, as connections and threads do not survive a fork. A parent's are kept, untouched.
_carriers: dict[tuple[int, str], Carrier] = {}


class PostgresLink:
    prefers_inbox = True

    def __init__(self, url: str) -> None:
        """Raises ValueError if the URL cannot be read."""
        self._server = Server(url, "sched-client")
        self.address = self._server.label
        self.inbox = PostgresInbox(self._server)

    def exchange(self, message: bytes, deadline: float, patience: str = "full") -> Waits[bytes]:
        with PendingResult() as pending:
            question = Question(message, pending.finish, deadline)
            return (yield from _carry(self._server, question, pending, deadline))


class PostgresInbox:
    def __init__(self, server: Server) -> None:
        self._server = server

    def put(self, request_id: bytes, message: bytes) -> Waits[None]:
        """Commit the request to the store's inbox, unless it is there already. Raises NoReply."""
        with PendingResult() as pending:
            put = Put(message, pending.finish, request_id)
            yield from _carry(self._server, put, pending, monotonic() + PEER_TIMEOUT)

    def store(self) -> str | None:
        """The store's name, as this process last saw it."""
        carrier = _carriers.get((os.getpid(), self._server.conninfo))
        return carrier.store if carrier else None


def _carry(server: Server, errand: Errand, pending: PendingResult, deadline: float) -> Waits[bytes]:
    carrier = _carrier_to(server)
    carrier.submit(errand)
    try:
        yield from pending.wait(deadline)
    finally:
        was_sent = carrier.withdraw(errand)
    if isinstance(pending.result, bytes):
        return pending.result
    raise pending.result or NoReply(errand.hold_up if was_sent else carrier.hold_up, was_sent)


def _carrier_to(server: Server) -> Carrier:
    identity = os.getpid(), server.conninfo
    if identity not in _carriers:
        carrier = Carrier(server)
        if _carriers.setdefault(identity, carrier) is carrier:
            carrier.start()
    return _carriers[identity]
