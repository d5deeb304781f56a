"""Carries facts and orders in order, over a channel that may lose, double or delay them.

Messages are numbered within a session. When either end meets a gap, or the engine has restarted,
the pool opens a new session with all its unacknowledged facts and a roll call. It ignores the orders
of earlier sessions from then on, so what the roll call lacks can safely be given to someone else.

Only a portion of the facts is unacknowledged at a time, so a roll call may have to wait behind earlier ones.
The pool starts no runs until it is committed, as it would have them taken back.
"""

from collections.abc import Callable, Iterable

from msgspec import Struct

from .backlog import PORTION, Backlog, Load
from .messages import Execute, Fact, Order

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
    running: int = 0
    """How many attempts the engine takes the pool to hold, once it has carried these out."""


class PoolLink:
    """The pool's end. It does no I/O."""

    def __init__(
        self,
        pool: str,
        roll_call: Callable[[], list[Fact]],
        engine: int = 0,
        inherited: Iterable[Fact] = (),
        portion: Load = PORTION,
    ) -> None:
        """`inherited` is what the last pool of this home left untold. It all goes in the first report."""
        self._pool = pool
        self._roll_call = roll_call
        self._engine = engine
        self.backlog = Backlog(inherited, portion)
        self._session = 1
        self._sent = self._received = self._committed = 0
        self._tally: tuple[int, int] | None = None
        """The number of a report, and how many attempts the engine may count when it has committed that."""
        self.losses = 0
        """How often the engine counted more. Each time, a roll call had the lost attempts requeued."""

    @property
    def settled(self) -> bool:
        """Whether the engine has committed all that it was told."""
        return self._committed == self._sent > 0 and self.backlog.is_empty

    @property
    def opening(self) -> bool:
        """Whether a report is owed even if there are no new facts."""
        return self._sent == 0

    @property
    def has_news(self) -> bool:
        """Whether a report would say anything."""
        return self.opening or self.backlog.can_give

    @property
    def awaits_answer(self) -> bool:
        return self._committed < self._sent

    def report(self, facts: Iterable[Fact] = (), held: int | None = None) -> Report:
        """Pass all new facts that are not yet in the backlog: a roll call speaks of the present.

        If it is told how many attempts are `held`, it checks that the engine counts no more.
        """
        for fact in facts:
            self.backlog.add(fact)
        self._sent += 1
        if self._sent == 1:
            self.backlog.add_roll_call(self._roll_call())
        told = self.backlog.give(self._sent)
        if held is not None and self.backlog.is_all_out:
            self._tally = self._tally or (self._sent, held)
        return Report(self._pool, self._engine, self._session, self._sent, told)

    def receive(self, message: Orders) -> list[Order]:
        """The orders to carry out now."""
        if message.session != self._session or self.opening:
            return []
        if message.number == 0 or message.engine != self._engine or message.number > self._received + 1:
            self._engine = message.engine
            self._reopen()
            return []
        if message.number <= self._received:
            return []
        self._received, self._committed = message.number, message.committed
        self.backlog.commit(message.committed)
        if not self.backlog.has_roll_call:
            if not self._shows_loss(message):
                return message.orders
            self.losses += 1
            self._reopen()
        return [order for order in message.orders if not isinstance(order, Execute)]

    def _shows_loss(self, message: Orders) -> bool:
        """Whether the engine counts more attempts than the pool held at a report and has been sent since."""
        if self._tally is None:
            return False
        number, held = self._tally
        held += sum(len(order.tasks) for order in message.orders if isinstance(order, Execute))
        is_answer = message.committed >= number
        self._tally = None if is_answer else (number, held)
        return is_answer and message.running > held

    def _reopen(self) -> None:
        self.backlog.rewind()
        self._session += 1
        self._sent = self._received = self._committed = 0
        self._tally = None
