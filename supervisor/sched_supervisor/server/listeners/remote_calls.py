"""The requests of remote clients that have yet to be answered."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from sched_protocol.errors import TryAgain
from sched_protocol.remote.messages import Call
from sched_protocol.wire import Reply, Unreadable, decode_request
from sched_supervisor.engine import Ask

from .context import Reception

MOST_CALLS = 10_000
"""Of long polls, and again of other requests, so that the polls never keep those out."""


@dataclass(unsafe_hash=True, slots=True)
class _Asker:
    """Those of one peer are equal, so that the pace counts clients rather than calls."""

    peer: Hashable
    number: int = field(compare=False)
    reserved: int = field(compare=False)
    calls: "RemoteCalls" = field(compare=False)

    def reply(self, reply: Reply) -> None:
        self.calls.answer(self, reply)


class RemoteCalls:
    def __init__(self, reception: Reception, send: Callable[[Any, int, Reply], None]) -> None:
        """`send` takes the peer and the number of the call."""
        self._reception, self._send = reception, send
        self._asks: defaultdict[Hashable, dict[int, Ask]] = defaultdict(dict)
        """By peer and number."""
        self._counts: Counter[bool] = Counter()

    def take(self, peer: Hashable, call: Call, admin: bool, reserved: int) -> Ask | None:
        """None if it was refused. What is `reserved` of the buffers is released with the answer."""
        if earlier := self._asks[peer].get(call.number):  # no peer of ours uses a number twice
            self._withdraw(earlier)
        try:
            ask = Ask(_Asker(peer, call.number, reserved, self), *decode_request(call.request), admin)
        except Unreadable as unreadable:
            refusal = unreadable.reply
        else:
            if self._counts[ask.is_poll] < MOST_CALLS:
                self._counts[ask.is_poll] += 1
                self._asks[peer][call.number] = ask
                self._reception.submit(ask)
                return ask
            refusal = Reply.refusing(ask.token, TryAgain("too many requests are waiting"))
        self._reception.buffers.remote.release(reserved)
        self._send(peer, call.number, refusal)
        return None

    def answer(self, asker: _Asker, reply: Reply) -> None:
        ask = self._asks.get(asker.peer, {}).get(asker.number)
        if ask and ask.asker is asker:
            self._remove(ask)
            self._send(asker.peer, asker.number, reply)

    def abandon(self, peer: Hashable) -> None:
        for ask in [*self._asks[peer].values()]:
            self._withdraw(ask)
        del self._asks[peer]

    def _withdraw(self, ask: Ask) -> None:
        self._remove(ask)
        self._reception.withdraw(ask)

    def _remove(self, ask: Ask) -> None:
        del self._asks[ask.asker.peer][ask.asker.number]
        self._counts[ask.is_poll] -= 1
        if ask.asker.reserved:
            self._reception.buffers.remote.release(ask.asker.reserved)
