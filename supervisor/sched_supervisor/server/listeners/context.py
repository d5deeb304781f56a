"""What the Unix sockets and the TCP listener share."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Raw

from sched_protocol.errors import Refused
from sched_protocol.pool.session import Report
from sched_protocol.wire import Reply, encode
from sched_supervisor.engine import Ask
from sched_worker.system.reactor import Loop

from .buffers import Buffers
from .connections import Connections


class Reception(NamedTuple):
    loop: Loop
    connections: Connections
    buffers: Buffers
    submit: Callable[[Ask | Report], None]
    """A request may be answered before this returns."""
    withdraw: Callable[[Ask], None]
    """For a request whose reply nobody waits for any more."""


def answer(ask: Ask, value: object) -> None:
    ask.asker.reply(Reply(ask.token, Raw(encode(value))))


def refuse(ask: Ask, refusal: Refused) -> None:
    ask.asker.reply(Reply.refusing(ask.token, refusal))
