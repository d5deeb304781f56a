"""The supervisor gives all its listeners the same services: a reactor, shared limits and a way to submit."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Raw

from sched_protocol.errors import Refused
from sched_protocol.pool.session import Report
from sched_protocol.wire import Reply, encode
from sched_supervisor.engine import IncomingRequest
from sched_worker.system.reactor import Reactor

from .buffers import Buffers
from .connections import Connections


class ListenerServices(NamedTuple):
    reactor: Reactor
    connections: Connections
    buffers: Buffers
    submit: Callable[[IncomingRequest | Report], None]
    """A request may be answered before this returns."""
    withdraw: Callable[[IncomingRequest], None]
    """This takes back a request whose reply nobody waits for any more."""


def answer(incoming: IncomingRequest, value: object) -> None:
    incoming.reply_to.reply(Reply(incoming.request_id, Raw(encode(value))))


def refuse(incoming: IncomingRequest, refusal: Refused) -> None:
    incoming.reply_to.reply(Reply.refusing(incoming.request_id, refusal))
