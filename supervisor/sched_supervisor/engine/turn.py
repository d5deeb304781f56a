"""These types go into a turn and come out of it."""

from typing import Any

from msgspec import Struct

from sched_protocol.errors import Refused
from sched_protocol.pool.messages import AttemptsEnded, PoolEvent
from sched_protocol.pool.session import CommandBatch, Report
from sched_protocol.requests import ChangeRuns, Request
from sched_protocol.wire import Reply
from sched_supervisor.core.model import RunChange
from sched_supervisor.store.inbox import Inbox


class IncomingRequest(Struct, eq=False):
    reply_to: Any
    """Where the reply is to go. The engine only hands it back."""
    request_id: bytes
    request: Request[Any]
    admin: bool = True
    """Whether its client may administer. The server checks this before the engine sees the request."""
    is_local: bool = False
    """Whether its client has the state folder, and so may have left earlier requests in its inbox."""
    until: float | None = None
    """When its wait is over, once it has begun."""
    is_abandoned: bool = False
    """Its client has gone, so it need not be kept."""
    stopped: frozenset[int] = frozenset()
    """The runs that this cancel has stopped already, while the store could not take it."""

    @property
    def is_poll(self) -> bool:
        return bool(getattr(self.request, "wait", 0))

    @property
    def is_deletion(self) -> bool:
        return type(self.request) is ChangeRuns and self.request.action == "delete"


class InboxNotified(Struct):
    """A client has added a request to this inbox."""

    inbox: Inbox


class WorkersKilled(Struct):
    """These workers of the last leader were seen to die, with all that they had started."""

    endings: list[AttemptsEnded]


TurnInput = IncomingRequest | Report | InboxNotified | WorkersKilled


class TurnResult(Struct):
    """A turn returns this once its commit is on disk, so all of it may be sent out."""

    replies: list[tuple[Any, Reply]] = []
    """Each reply follows its `reply_to`. A request that waits for something is answered in a later turn."""
    commands: list[tuple[str, CommandBatch]] = []
    """Each batch follows the name of its pool."""
    changes: list[RunChange] = []
    events: list[PoolEvent] = []
    warnings: list[str] = []
    failure: Exception | None = None
    """This error voided the turn."""
    reads: int = 0
    answer_bytes: int = 0
    """These two count against the turn's bounds on reads."""

    def refuse(self, incoming: IncomingRequest, refusal: Refused) -> None:
        self.replies.append((incoming.reply_to, Reply.refusing(incoming.request_id, refusal)))
