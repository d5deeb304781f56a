"""Carries remote clients' requests and remote pools' reports to the engine, as far as their keys allow."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import msgspec

from sched_protocol import network
from sched_protocol.limits import MESSAGE_BYTES, MIB
from sched_protocol.link import Orders, Report
from sched_protocol.network import Answer, Call, Hello, Leading, Ordering, Rejected, Reporting, Waiting
from sched_protocol.pools import Defined, home_of
from sched_protocol.records import Role
from sched_protocol.wire import VERSION, Reply, Unreadable, decode_request, encode
from sched_worker.loop import Loop

from ..engine import Ask
from ..store.keys import Keyring
from .companions import listen_on
from .gateway_socket import GatewaySocket

_REPORT_BYTES = 1024 * MIB
"""A pool's first report after an outage holds all the results that it has gathered."""
_CALL_BYTES = MESSAGE_BYTES + 1024
_ROLL_CALL_SECONDS = 30.0
_POOL_NAME = re.compile(r"[^@\x00-\x1f]{1,100}\.\w{1,32}")
_decode = msgspec.msgpack.Decoder(network.Up).decode

log = logging.getLogger("sched")


@dataclass(eq=False)
class _Peer:
    connection: bytes
    role: Role
    unfinished: bytearray = field(default_factory=bytearray)


@dataclass(frozen=True)
class _Asker:
    """Those of one peer are equal, so that the pace counts clients rather than calls."""

    peer: _Peer
    reply: Callable[[Reply], None] = field(compare=False)


class Gateway:
    def __init__(
        self, loop: Loop, address: str, own_home: str, submit: Callable[[Ask | Report], None]
    ) -> None:
        """It takes the port at once, and serves it from the first `admit`. Raises CannotStart."""
        self._loop, self._own_home, self._submit = loop, own_home, submit
        host, _, port = address.removeprefix("tcp://").rpartition(":")
        self._listener = listen_on("--listen", "0.0.0.0" if host == "*" else host.strip("[]"), int(port))
        self._listener.setblocking(False)
        log.info("Listening on tcp://%s:%d.", host, self._listener.getsockname()[1])
        self._socket: GatewaySocket | None = None
        self._standing: Leading | Waiting = Waiting("it is starting")
        self._peers: dict[bytes, _Peer] = {}
        self._pools: dict[str, _Peer] = {}
        self._call_the_roll()

    def admit(self, keyring: Keyring) -> None:
        """ZeroMQ cannot end one connection, so a revocation ends all. The other peers are back at once."""
        if self._socket:
            known = self._socket.keyring
            if known.secret == keyring.secret and known.roles.items() <= keyring.roles.items():
                self._socket.keyring = keyring
                return
            self._socket.close()
        self._peers, self._pools = {}, {}
        self._socket = GatewaySocket(self._loop, self._listener, keyring, self._take_piece)

    def announce(self, standing: Leading | Waiting) -> None:
        if standing != self._standing:
            self._standing = standing
            self._tell_all()

    def send(self, pool: str, orders: Orders) -> None:
        """Orders that are lost leave a gap, upon which the pool opens a new session."""
        if peer := self._pools.get(pool):
            self._tell(peer, Ordering(orders))

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._listener.close()

    def _take_piece(self, connection: bytes, role: Role, piece: bytes) -> None:
        peer = self._peers.get(connection)
        if peer is None or peer.role != role:  # a peer may choose its connection's name
            peer = self._peers[connection] = _Peer(connection, role)
        try:
            if message := _assemble(peer, piece):
                self._hear(peer, message)
        except (ValueError, RecursionError) as error:
            peer.unfinished = bytearray()
            self._tell(peer, Rejected(str(error)))

    def _hear(self, peer: _Peer, message: network.Up) -> None:
        is_pool = message.as_pool if isinstance(message, Hello) else isinstance(message, Reporting)
        if is_pool and peer.role != "worker":
            raise ValueError(f"running jobs takes a key with the role worker, and this one has {peer.role}")
        match message:
            case Hello() if message.version != VERSION:
                versions = f"it speaks protocol {VERSION} and this side speaks {message.version}"
                raise ValueError(f"{versions}: install the same release on both")
            case Call() if isinstance(self._standing, Leading):
                asker = _Asker(peer, partial(self._answer, peer, message.number))
                try:
                    self._submit(Ask(asker, *decode_request(message.request), peer.role == "admin"))
                except Unreadable as unreadable:
                    asker.reply(unreadable.reply)
            case Reporting(report) if isinstance(self._standing, Leading):
                self._check(report)
                self._pools[report.pool] = peer
                self._submit(report)
            case _:
                self._tell(peer, self._standing)

    def _check(self, report: Report) -> None:
        if report.pool not in self._pools and (
            not _POOL_NAME.fullmatch(report.pool) or home_of(report.pool) == self._own_home
        ):
            raise ValueError("a remote pool cannot have that name")
        for fact in report.facts:
            if type(fact) is Defined:
                for spec in fact.jobs:
                    try:
                        if spec.schedule:
                            spec.schedule.validate()
                    except ValueError as error:  # such as a zone that only the pool's machine knows
                        raise ValueError(f"it cannot use the schedule of {spec.name}: {error}") from None

    def _answer(self, peer: _Peer, number: int, reply: Reply) -> None:
        self._tell(peer, Answer(number, encode(reply)))

    def _tell(self, peer: _Peer, message: network.Down) -> None:
        is_current = self._peers.get(peer.connection) is peer
        if is_current and self._socket and not self._socket.send(peer.connection, encode(message)):
            del self._peers[peer.connection]

    def _tell_all(self) -> None:
        for peer in list(self._peers.values()):
            self._tell(peer, self._standing)

    def _call_the_roll(self) -> None:
        """Only a send shows that a peer has gone."""
        self._tell_all()
        self._pools = {pool: peer for pool, peer in self._pools.items() if peer.connection in self._peers}
        self._loop.after(_ROLL_CALL_SECONDS, self._call_the_roll)


def _assemble(peer: _Peer, piece: bytes) -> network.Up | None:
    """The message that this piece completes. Raises ValueError."""
    peer.unfinished += memoryview(piece)[1:]
    limit = _REPORT_BYTES if peer.role == "worker" else _CALL_BYTES
    if len(peer.unfinished) > limit:
        raise ValueError(f"a message is larger than the limit of {limit // MIB} MiB")
    if piece.startswith(network.MORE):
        return None
    data, peer.unfinished = peer.unfinished, bytearray()
    try:
        message: network.Up = _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"a message is not valid: {error}") from None
    return message
