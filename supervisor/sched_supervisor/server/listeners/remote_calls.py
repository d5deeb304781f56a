"""Each request of a remote client is tracked until it is answered, and their number is bounded."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from sched_protocol.errors import TryAgain
from sched_protocol.remote.messages import Call
from sched_protocol.wire import Reply, Unreadable, decode_request
from sched_supervisor.engine import IncomingRequest

from .services import ListenerServices

_MOST_CALLS = 10_000
"""Long polls and other requests each have this bound, so that the polls never keep the others out."""
NO_ROOM = Reply.refusing(b"", TryAgain("too many large requests are waiting"))


@dataclass(unsafe_hash=True, slots=True)
class _ReplyAddress:
    """This names a remote call. Those of one peer are equal, so that batching counts clients."""

    peer: Hashable
    number: int = field(compare=False)
    reserved: int = field(compare=False)
    calls: "RemoteCalls" = field(compare=False)

    def reply(self, reply: Reply) -> None:
        self.calls.answer(self, reply)


class RemoteCalls:
    def __init__(self, services: ListenerServices, send: Callable[[Any, int, Reply], None]) -> None:
        """`send` takes the peer and the number of the call."""
        self._services = services
        self._send = send
        self._pending: defaultdict[Hashable, dict[int, IncomingRequest]] = defaultdict(dict)
        """They go by peer and by the number of the call."""
        self._counts: Counter[bool] = Counter()
        """They are counted by whether they are long polls."""

    def take(self, peer: Hashable, call: Call, admin: bool, reserved: int) -> IncomingRequest | None:
        """Returns None if it was refused. What is `reserved` of the buffers is released with the answer."""
        if earlier := self._pending[peer].get(call.number):  # No peer of ours uses a number twice.
            self._withdraw(earlier)
        reply_to = _ReplyAddress(peer, call.number, reserved, self)
        try:
            incoming = IncomingRequest(reply_to, *decode_request(call.request), admin=admin)
        except Unreadable as unreadable:
            refusal = unreadable.reply
        else:
            if self._counts[incoming.is_poll] < _MOST_CALLS:
                self._counts[incoming.is_poll] += 1
                self._pending[peer][call.number] = incoming
                self._services.submit(incoming)
                return incoming
            refusal = Reply.refusing(incoming.request_id, TryAgain("too many requests are waiting"))
        self._services.buffers.remote.release(reserved)
        self._send(peer, call.number, refusal)
        return None

    def answer(self, reply_to: _ReplyAddress, reply: Reply) -> None:
        incoming = self._pending.get(reply_to.peer, {}).get(reply_to.number)
        if incoming and incoming.reply_to is reply_to:
            self._remove(incoming)
            self._send(reply_to.peer, reply_to.number, reply)

    def abandon(self, peer: Hashable) -> None:
        for incoming in [*self._pending[peer].values()]:
            self._withdraw(incoming)
        del self._pending[peer]

    def _withdraw(self, incoming: IncomingRequest) -> None:
        self._remove(incoming)
        self._services.withdraw(incoming)

    def _remove(self, incoming: IncomingRequest) -> None:
        del self._pending[incoming.reply_to.peer][incoming.reply_to.number]
        self._counts[incoming.is_poll] -= 1
        if incoming.reply_to.reserved:
            self._services.buffers.remote.release(incoming.reply_to.reserved)
