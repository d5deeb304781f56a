"""The TCP listener takes remote clients' requests and remote pools' reports, as far as their keys allow."""

import logging
import re
from dataclasses import dataclass
from functools import partial
from math import inf

from sched_protocol.limits import MIB
from sched_protocol.pool.messages import JobsDefined, pool_id_of
from sched_protocol.pool.session import CommandBatch, Report
from sched_protocol.records import Role
from sched_protocol.remote import messages
from sched_protocol.remote.messages import Call, Hello, Leading, NotLeading, ReportMessage
from sched_protocol.requests import Reload
from sched_protocol.wire import VERSION, Reply, encode
from sched_supervisor.server.startup import listen_on
from sched_supervisor.store.tables.keys import Keyring

from .connections import BUSY_SECONDS, QUIET_SECONDS
from .curve import CurveSocket
from .reassembly import Dropped, Reassembler, Whole
from .remote_calls import NO_ROOM, RemoteCalls
from .services import ListenerServices
from .tcp_connections import TcpConnection

_BACKLOG = 64
"""ZeroMQ accepts all of these at once, whether there is room or not. Others wait and try again."""
_PROBE_SECONDS = 30.0
_RELOAD_SECONDS = 600.0
_SLOWEST_BYTES_A_SECOND = MIB
_POOL_NAME = re.compile(r"[^@\x00-\x1f]{1,100}\.\w{1,32}")

log = logging.getLogger("sched")


@dataclass(eq=False)
class _Peer:
    name: bytes
    role: Role
    reassembler: Reassembler
    connection: TcpConnection | None

    def keep(self, seconds: float) -> None:
        """Protect its connection from eviction for so long."""
        if self.connection:
            self.connection.keep(seconds)


class TcpListener:
    def __init__(self, services: ListenerServices, address: str, own_pool_id: str) -> None:
        """It takes the port at once, and serves it from the first `admit`. Raises CannotStart."""
        self._services = services
        self._reactor = services.reactor
        self._own_pool_id = own_pool_id
        self._calls = RemoteCalls(services, self._answer)
        host, _, port = address.removeprefix("tcp://").rpartition(":")
        self._listener = listen_on("--listen", "0.0.0.0" if host == "*" else host.strip("[]"), int(port))
        self._listener.listen(_BACKLOG)
        self._listener.setblocking(False)
        log.info("Listening on tcp://%s:%d.", host, self._listener.getsockname()[1])
        self._socket: CurveSocket | None = None
        self._leadership: Leading | NotLeading = NotLeading("it is starting")
        self._peers: dict[bytes, _Peer] = {}
        self._pools: dict[str, _Peer] = {}
        self._probe_peers()

    def admit(self, keyring: Keyring) -> None:
        """ZeroMQ cannot end one connection, so a revocation ends all. The other peers are back at once."""
        if self._socket:
            known = self._socket.keyring
            if known.secret == keyring.secret and known.roles.items() <= keyring.roles.items():
                self._socket.keyring = keyring
                return
            self._socket.close()
        for peer in [*self._peers.values()]:
            self._forget(peer)
        self._pools = {}
        self._socket = CurveSocket(self._services, self._listener, keyring, self._take_chunk)

    def announce(self, leadership: Leading | NotLeading) -> None:
        if leadership != self._leadership:
            self._leadership = leadership
            for peer in self._peers.values():  # They give up their calls, and make them again.
                self._calls.abandon(peer)
            self._announce_to_all()

    def send(self, pool: str, batch: CommandBatch) -> None:
        """Commands that are lost leave a gap, upon which the pool opens a new session."""
        if peer := self._pools.get(pool):
            self._send_to(peer, messages.CommandsMessage(batch))

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._listener.close()

    def _take_chunk(self, name: bytes, descriptor: int, role: Role, chunk: bytes) -> None:
        peer = self._peers.get(name)
        if peer is None or peer.role != role:  # A peer may choose its connection's name.
            peer = self._add_peer(name, descriptor, role)
        peer.keep(BUSY_SECONDS if chunk.startswith(messages.MORE) else QUIET_SECONDS)
        try:
            match peer.reassembler.add(chunk):
                case Whole(Call() as call, reserved):
                    self._take_call(peer, call, reserved)
                case Whole(message):
                    self._take_message(peer, message)
                case Dropped(number):
                    self._answer(peer, number, NO_ROOM)
        except (ValueError, RecursionError) as error:
            self._send_to(peer, messages.Rejected(str(error)))

    def _add_peer(self, name: bytes, descriptor: int, role: Role) -> _Peer:
        assert self._socket
        if earlier := self._peers.get(name):
            self._forget(earlier)
        connection = self._socket.connections.find(descriptor)
        peer = self._peers[name] = _Peer(name, role, Reassembler(self._services, role), connection)
        if connection:
            connection.on_end.append(partial(self._forget, peer))
        return peer

    def _forget(self, peer: _Peer) -> None:
        if self._peers.get(peer.name) is peer:
            del self._peers[peer.name]
            peer.reassembler.clear()
            self._calls.abandon(peer)

    def _take_call(self, peer: _Peer, call: Call, reserved: int) -> None:
        if not isinstance(self._leadership, Leading):
            self._services.buffers.remote.release(reserved)
            self._send_to(peer, self._leadership)
            return
        incoming = self._calls.take(peer, call, peer.role == "admin", reserved)
        if incoming and incoming.request.once:
            peer.keep(BUSY_SECONDS)
        elif incoming and incoming.admin and type(incoming.request) is Reload:
            peer.keep(_RELOAD_SECONDS)  # Sent again, it would start the reload afresh.

    def _take_message(self, peer: _Peer, message: messages.Up) -> None:
        is_pool = message.as_pool if isinstance(message, Hello) else isinstance(message, ReportMessage)
        if is_pool and peer.role != "worker":
            raise ValueError(f"running jobs takes a key with the role worker, and this one has {peer.role}")
        if is_pool:
            peer.keep(inf)
        match message:
            case Hello() if message.version != VERSION:
                versions = f"it speaks protocol {VERSION} and this side speaks {message.version}"
                raise ValueError(f"{versions}: install the same release on both")
            case ReportMessage(report) if isinstance(self._leadership, Leading):
                self._check(report)
                self._pools[report.pool] = peer
                self._services.submit(report)
            case _:
                self._send_to(peer, self._leadership)

    def _check(self, report: Report) -> None:
        if report.pool not in self._pools and (
            not _POOL_NAME.fullmatch(report.pool) or pool_id_of(report.pool) == self._own_pool_id
        ):
            raise ValueError("a remote pool cannot have that name")
        for event in report.events:
            if type(event) is JobsDefined:
                for spec in event.jobs:
                    try:
                        if spec.schedule:
                            spec.schedule.validate()
                    except ValueError as error:  # such as a zone that only the pool's machine knows
                        raise ValueError(f"it cannot use the schedule of {spec.name}: {error}") from None

    def _answer(self, peer: _Peer, number: int, reply: Reply) -> None:
        peer.keep(QUIET_SECONDS + len(reply.answer) / _SLOWEST_BYTES_A_SECOND)
        self._send_to(peer, messages.CallReply(number, encode(reply)))

    def _send_to(self, peer: _Peer, message: messages.Down) -> None:
        is_current = self._peers.get(peer.name) is peer
        if is_current and self._socket and not self._socket.send(peer.name, encode(message)):
            self._forget(peer)

    def _announce_to_all(self) -> None:
        for peer in list(self._peers.values()):
            self._send_to(peer, self._leadership)

    def _probe_peers(self) -> None:
        """If a peer's last message was read after it had gone, only a send shows that it has."""
        self._announce_to_all()
        self._pools = {pool: peer for pool, peer in self._pools.items() if peer.name in self._peers}
        self._reactor.after(_PROBE_SECONDS, self._probe_peers)
