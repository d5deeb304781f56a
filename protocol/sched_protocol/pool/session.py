"""A session carries events and commands in order, over a channel that may lose, double or delay them.

Messages are numbered within a session. When either end meets a gap, or the engine has restarted,
the pool opens a new session with all its unacknowledged events and a snapshot. It ignores the commands
of earlier sessions from then on, so what the snapshot lacks can safely be given to someone else.

Only a portion of the events is unacknowledged at a time, so a snapshot may have to wait behind earlier ones.
The pool starts no runs until it is committed, as it would have them taken back.
"""

from collections.abc import Callable, Iterable

from msgspec import Struct

from .backlog import PORTION, Backlog, Cost
from .messages import Execute, PoolCommand, PoolEvent

LEASE = 20.0
"""A pool that may be cut off ends its runs within this long of sending its last acknowledged report."""
SHORTEST_LEASE = 4.0
HEARTBEAT = 1.0
"""Such a pool reports this often, even with nothing to say."""


class Report(Struct, array_like=True):
    """A pool sends its events to the engine in reports."""

    pool: str
    incarnation: int
    """The incarnation of the engine that this is meant for. No other may believe it."""
    session: int
    number: int
    """It counts from 1 in each session."""
    events: list[PoolEvent]


class CommandBatch(Struct, array_like=True):
    """The engine sends a pool its commands in batches, which also acknowledge reports."""

    incarnation: int
    session: int
    number: int
    """It counts from 1 in each session. 0 asks for a new session."""
    committed: int
    """The number of the last report that is on disk."""
    commands: list[PoolCommand]
    running: int = 0
    """How many attempts the engine takes the pool to hold, once it has carried these out."""


class PoolSession:
    """This is the pool's end of a session. It does no I/O."""

    def __init__(
        self,
        pool: str,
        snapshot: Callable[[], list[PoolEvent]],
        incarnation: int = 0,
        inherited: Iterable[PoolEvent] = (),
        portion: Cost = PORTION,
    ) -> None:
        """The last pool with this id left the `inherited` events unsent. They all go in the first report."""
        self._pool = pool
        self._snapshot = snapshot
        self._incarnation = incarnation
        self.backlog = Backlog(inherited, portion)
        self._session = 1
        self._sent = self._received = self._committed = 0
        self._held_at_report: tuple[int, int] | None = None
        """The number of a report, and how many attempts the engine may count when it has committed that."""
        self.losses = 0
        """How often the engine counted more. Each time, a snapshot had the lost attempts requeued."""

    @property
    def is_settled(self) -> bool:
        """Whether the engine has committed all that was reported."""
        return self._committed == self._sent > 0 and self.backlog.is_empty

    @property
    def is_opening(self) -> bool:
        """Whether a report is owed even if there are no new events."""
        return self._sent == 0

    @property
    def has_report(self) -> bool:
        """Whether a report would say anything."""
        return self.is_opening or self.backlog.can_take

    @property
    def awaits_answer(self) -> bool:
        return self._committed < self._sent

    def report(self, events: Iterable[PoolEvent] = (), held: int | None = None) -> Report:
        """Pass all new events that are not yet in the backlog: a snapshot speaks of the present.

        Given how many attempts are `held`, it checks that the engine counts no more.
        """
        for event in events:
            self.backlog.add(event)
        self._sent += 1
        if self._sent == 1:
            self.backlog.add_snapshot(self._snapshot())
        portion = self.backlog.take(self._sent)
        if held is not None and self.backlog.is_all_sent:
            self._held_at_report = self._held_at_report or (self._sent, held)
        return Report(self._pool, self._incarnation, self._session, self._sent, portion)

    def receive(self, batch: CommandBatch) -> list[PoolCommand]:
        """The commands to carry out now."""
        if batch.session != self._session or self.is_opening:
            return []
        has_gap = batch.number > self._received + 1
        if batch.number == 0 or batch.incarnation != self._incarnation or has_gap:
            self._incarnation = batch.incarnation
            self._reopen()
            return []
        if batch.number <= self._received:
            return []
        self._received = batch.number
        self._committed = batch.committed
        self.backlog.commit(batch.committed)
        if not self.backlog.has_snapshot:
            if not self._shows_loss(batch):
                return batch.commands
            self.losses += 1
            self._reopen()
        return [command for command in batch.commands if not isinstance(command, Execute)]

    def _shows_loss(self, batch: CommandBatch) -> bool:
        """Whether the engine counts more attempts than the pool held at a report and has been sent since."""
        if self._held_at_report is None:
            return False
        number, held = self._held_at_report
        held += sum(len(command.tasks) for command in batch.commands if isinstance(command, Execute))
        is_answer = batch.committed >= number
        self._held_at_report = None if is_answer else (number, held)
        return is_answer and batch.running > held

    def _reopen(self) -> None:
        self.backlog.rewind()
        self._session += 1
        self._sent = self._received = self._committed = 0
        self._held_at_report = None
