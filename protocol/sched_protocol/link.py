"""Carries facts and orders in order, over a channel that may lose, double or delay them.

Messages are numbered within a session. When either end meets a gap, or the engine has restarted,
the pool opens a new session with all its unacknowledged facts and a roll call. It ignores the orders
of earlier sessions from then on, so what the roll call lacks can safely be given to someone else.
"""

from collections import deque
from collections.abc import Callable

from msgspec import Struct

from .pools import Fact, Order

LEASE = 20.0
"""A pool that may be cut off ends its runs within this long of sending its last acknowledged report."""
SHORTEST_LEASE = 4.0
HEARTBEAT = 1.0
"""Such a pool reports this often, even with nothing to say."""


class Report(Struct, array_like=True):
    pool: str
    engine: int
    """The engine's life that this is meant for. No other may believe it."""
    session: int
    number: int
    """From 1 in each session."""
    facts: list[Fact]


class Orders(Struct, array_like=True):
    engine: int
    session: int
    number: int
    """From 1 in each session. 0 asks for a new session."""
    committed: int
    """The number of the last report that is on disk."""
    orders: list[Order]


class PoolLink:
    """The pool's end. It does no I/O."""

    def __init__(self, pool: str, roll_call: Callable[[], list[Fact]], engine: int = 0) -> None:
        self._pool = pool
        self._roll_call = roll_call
        self._engine = engine
        self._session = 1
        self._sent = self._received = 0
        self._uncommitted: deque[Report] = deque()

    @property
    def settled(self) -> bool:
        """Whether the engine has committed all that it was told."""
        return self._sent > 0 and not self._uncommitted

    @property
    def opening(self) -> bool:
        """Whether a report is owed even if there are no new facts."""
        return self._sent == 0

    def report(self, facts: list[Fact]) -> Report:
        """Wrap the pool's new facts, which must be all of them: a roll call speaks of the present."""
        if self.opening:
            earlier = [fact for report in self._uncommitted for fact in report.facts]
            self._uncommitted.clear()
            facts = earlier + facts
            sent = facts + self._roll_call()
        else:
            sent = facts
        self._sent += 1
        self._uncommitted.append(Report(self._pool, self._engine, self._session, self._sent, facts))
        return Report(self._pool, self._engine, self._session, self._sent, sent)

    def receive(self, message: Orders) -> list[Order]:
        """The orders to carry out now."""
        if message.session != self._session or self.opening:
            return []
        if message.number == 0 or message.engine != self._engine or message.number > self._received + 1:
            self._engine = message.engine
            self._session += 1
            self._sent = self._received = 0
            return []
        if message.number <= self._received:
            return []
        self._received = message.number
        while self._uncommitted and self._uncommitted[0].number <= message.committed:
            self._uncommitted.popleft()
        return message.orders
