"""What goes into a turn, and what comes out of it."""

from typing import Any

from msgspec import Struct

from sched_protocol.pool.messages import AttemptsEnded, PoolEvent
from sched_protocol.pool.session import CommandBatch, Report
from sched_protocol.requests import Request
from sched_protocol.wire import Reply
from sched_supervisor.core.model import RunChange


class IncomingRequest(Struct, eq=False):
    reply_to: Any
    """Where the reply is to go. The engine only hands it back."""
    request_id: bytes
    request: Request[Any]
    admin: bool = True
    until: float | None = None
    """When its wait is over, once it has begun."""
    is_abandoned: bool = False
    """Its client has gone, so it need not be kept."""
    stopped: frozenset[int] = frozenset()
    """The runs that this cancel has stopped already, while the store could not take it."""

    @property
    def is_poll(self) -> bool:
        return bool(getattr(self.request, "wait", 0))


class InboxNotified(Struct):
    """Applications have committed enqueues of their own to the store."""


class WorkersKilled(Struct):
    """These workers of the last leader were seen to die, with all that they had started."""

    endings: list[AttemptsEnded]


TurnInput = IncomingRequest | Report | InboxNotified | WorkersKilled


class TurnResult(Struct):
    """All of it is on disk."""

    replies: list[tuple[Any, Reply]] = []
    """With their askers. A request that waits for something is answered in a later turn."""
    commands: list[tuple[str, CommandBatch]] = []
    """With their pools."""
    changes: list[RunChange] = []
    events: list[PoolEvent] = []
    warnings: list[str] = []
    failure: Exception | None = None
    """What voided the turn."""
    reads: int = 0
    answer_bytes: int = 0
