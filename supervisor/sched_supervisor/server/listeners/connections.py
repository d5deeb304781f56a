"""Clients' connections are kept within the descriptors that the supervisor can spare."""

from heapq import nsmallest
from operator import attrgetter
from time import monotonic
from typing import Protocol

from sched_worker.config import PoolConfig

QUIET_SECONDS = 0.1
"""After this long, a connection that is idle or in a long poll may be evicted."""
BUSY_SECONDS = 2.0
"""After this long with no byte moved, one in the middle of a request may be evicted."""
ROUND_SECONDS = 0.05
_EVICTIONS_A_ROUND = 50
_OWN_DESCRIPTORS = 192
"""These are for the store, sidecars and imports, and for peers that ZeroMQ accepts before it is stopped."""
_WORKER_DESCRIPTORS = 3 * 7
"""During a reload, a worker may have a successor that boots and a predecessor that still drains."""


class Connection(Protocol):
    evictable_at: float
    """From then on it may be closed for the sake of another. Its client comes back by itself."""

    def evict(self) -> None:
        """Close it, and remove it from the connections."""


class Connections:
    """This counts the open connections. When there are too many, the quietest are evicted."""

    def __init__(self, descriptors: int, pool: PoolConfig) -> None:
        workers = pool.workers + sum(pool.dedicated.values()) + bool(pool.code.crontabs)
        self._capacity = max(descriptors - _OWN_DESCRIPTORS - workers * _WORKER_DESCRIPTORS, descriptors // 8)
        self._open: set[Connection] = set()
        self._quietest: list[Connection] = []
        self._next_round = 0.0

    @property
    def room(self) -> int:
        return self._capacity - len(self._open)

    def add(self, connection: Connection) -> None:
        self._open.add(connection)

    def remove(self, connection: Connection) -> None:
        self._open.remove(connection)

    def evict_one(self) -> bool:
        """Returns False if none can go in this round. Rounds keep a crowd from taking all of the time."""
        now = monotonic()
        if now >= self._next_round:
            self._next_round = now + ROUND_SECONDS
            self._quietest = nsmallest(_EVICTIONS_A_ROUND, self._open, attrgetter("evictable_at"))[::-1]
        while self._quietest:
            connection = self._quietest.pop()
            if connection in self._open and connection.evictable_at <= now:
                connection.evict()
                return True
        return False
