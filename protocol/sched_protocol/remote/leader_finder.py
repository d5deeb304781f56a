"""The leader finder connects a peer to all the supervisors of a store, and picks the one that leads.

Each supervisor announces when it gains or loses the lead, so a frozen leader needs no timeout:
it is left as soon as another has taken over.
"""

import selectors
from collections.abc import Iterable
from time import monotonic
from typing import NamedTuple

from sched_protocol.wire import VERSION

from .connection import SupervisorConnection
from .keys import Key
from .messages import CallReply, CommandsMessage, Hello, Leading

_SEEKING_SECONDS = 0.1
_SETTLED_SECONDS = 1.0
"""Closed connections are redialled this often: without a leader, and with one."""


class LeaderInfo(NamedTuple):
    """This names the leader's connection. When it changes, what was sent and not answered may be lost."""

    connection: SupervisorConnection
    since: float
    lease: float


class LeaderFinder:
    """A finder belongs to one thread, which calls `receive` after each use and when `fileno` is readable."""

    def __init__(self, addresses: Iterable[str], key: Key, as_pool: bool) -> None:
        self._selector = selectors.DefaultSelector()
        hello = Hello(VERSION, as_pool)
        self._connections = [SupervisorConnection(each, key, hello, self._selector) for each in addresses]
        self.leader: LeaderInfo | None = None

    def fileno(self) -> int:
        return self._selector.fileno()

    @property
    def timeout(self) -> float:
        """How often to `redial`."""
        return _SETTLED_SECONDS if self.leader else _SEEKING_SECONDS

    @property
    def last_error(self) -> str:
        """Why no leader was found."""
        causes = {connection.address: connection.why_not_leading for connection in self._connections}
        if len(distinct := set(causes.values())) == 1:
            return distinct.pop()
        return "; ".join(f"at {address}, {cause}" for address, cause in causes.items())

    def take_refusal(self) -> str | None:
        """Why trying on is pointless, if it is. After that the finder starts afresh."""
        refused = next((connection for connection in self._connections if connection.is_refused), None)
        may_succeed = any(each.leadership or each.is_undecided for each in self._connections)
        if refused is None or (may_succeed and not refused.was_leading):
            return None
        refusal = f"The supervisor at {refused.address} refused the connection: {refused.last_error}."
        for connection in self._connections:
            connection.last_error = None
            connection.clear_refusal()
        return refusal

    def redial(self) -> bool:
        """Dial the closed connections that are due, and return whether there were any."""
        dialled_by = monotonic() - self.timeout
        due = [each for each in self._connections if not each.is_open and each.dialled_at <= dialled_by]
        for connection in due:
            connection.dial()
        return bool(due)

    def receive(self) -> list[CallReply | CommandsMessage]:
        """Read all connections, update `leader`, and return what the leader has sent."""
        used = self.leader and self.leader.connection
        messages = [message for each in self._connections for message in each.receive() if each is used]
        leads = [
            LeaderInfo(connection, connection.led_at, connection.leadership.lease)
            for connection in self._connections
            if isinstance(connection.leadership, Leading)
        ]
        self.leader = max(leads, key=lambda lead: lead.since, default=None)
        if self.leader:
            for connection in self._connections:
                connection.clear_refusal()
        return messages

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
        self._selector.close()
