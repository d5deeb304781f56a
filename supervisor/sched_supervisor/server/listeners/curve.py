"""Remote peers connect to this encrypted socket. It lets in only the keys on the keyring."""

import logging
import os
import socket
from collections.abc import Callable
from typing import cast

import zmq

from sched_protocol.records import Role
from sched_protocol.remote.keys import new_secret
from sched_protocol.remote.messages import CHUNK_BYTES, has_message, set_keepalive
from sched_supervisor.store.tables.keys import Keyring

from .buffers import SMALL_BYTES
from .services import ListenerServices
from .tcp_connections import TcpConnections

_ZAP = "inproc://zeromq.zap.01"
_CHUNKS_AT_A_TIME = 256
_UNREAD_CHUNKS = 64
"""ZeroMQ buffers so many for each peer."""
_FRAME_OVERHEAD = 1024
_LINGER_MILLISECONDS = 250
_LOGGED_REFUSALS = 100
_RECOUNT_SECONDS = 0.01
_NOBLOCK = int(zmq.NOBLOCK)
_MORE = int(zmq.SNDMORE)
_SRCFD = int(zmq.SRCFD)

log = logging.getLogger("sched")


class CurveSocket:
    def __init__(
        self,
        services: ListenerServices,
        listener: socket.socket,
        keyring: Keyring,
        deliver: Callable[[bytes, int, Role, bytes], None],
    ) -> None:
        """`deliver` gets each chunk with the name and descriptor of its connection, and its key's role."""
        self._reactor = reactor = services.reactor
        self._buffers = services.buffers
        self.keyring = keyring
        self._deliver = deliver
        self._unsent: dict[zmq.MessageTracker, int] = {}
        self._logged: set[bytes] = set()
        """A refusal of each of these addresses is in the log."""
        self._zmq = zmq.Context()
        self._zap: zmq.Socket[bytes] = self._zmq.socket(zmq.REP)
        self._zap.bind(_ZAP)
        self._router: zmq.Socket[bytes] = self._zmq.socket(zmq.ROUTER)
        for option, value in {
            zmq.CURVE_SERVER: 1,
            zmq.CURVE_SECRETKEY: keyring.secret or new_secret(),
            zmq.ZAP_DOMAIN: b"sched",
            zmq.ZAP_ENFORCE_DOMAIN: 1,
            zmq.ROUTER_MANDATORY: 1,
            zmq.MAXMSGSIZE: CHUNK_BYTES + _FRAME_OVERHEAD,
            zmq.RCVHWM: _UNREAD_CHUNKS,
            zmq.IPV6: listener.family == socket.AF_INET6,
            zmq.USE_FD: os.dup(listener.fileno()),
        }.items():
            self._router.set(option, cast(int | bytes, value))
        set_keepalive(self._router)
        self.connections = TcpConnections(services, listener, self._router)
        self._router.bind("tcp://*:*")  # with USE_FD, only the scheme counts
        reactor.watch(self._zap.fileno(), self._check_keys)
        reactor.watch(self._router.fileno(), self._drain)
        self._check_keys()
        self._reactor.soon(self._drain)

    def send(self, connection: bytes, data: bytes) -> bool:
        """Returns False if the peer has gone. One that does not read loses the message, and asks again."""
        # Sending can swallow the edge by which the descriptor signals a message.
        self._reactor.soon(self._drain)
        try:
            self._router.send(connection, _MORE | _NOBLOCK)
            self._router.send(data if len(data) <= SMALL_BYTES else self._counted(data), _NOBLOCK)
        except zmq.ZMQError as error:
            return error.errno == zmq.EAGAIN
        return True

    def close(self) -> None:
        self._reactor.unwatch(self._zap.fileno())
        self._reactor.unwatch(self._router.fileno())
        self.connections.close()
        self._zmq.destroy(linger=_LINGER_MILLISECONDS)

    def _counted(self, data: bytes) -> zmq.Frame:
        """It counts as unsent until ZeroMQ lets go of it."""
        frame = zmq.Frame(data, track=True, copy=False)
        if not self._unsent:
            self._reactor.after(_RECOUNT_SECONDS, self._recount)
        self._unsent[zmq.MessageTracker(frame)] = len(data)
        self._buffers.unsent += len(data)
        return frame

    def _recount(self) -> None:
        if not self._router.closed:
            # Only in use does the socket free what was meant for peers that have gone.
            self._reactor.soon(self._drain)
        for tracker in [tracker for tracker in self._unsent if tracker.done]:
            self._buffers.unsent -= self._unsent.pop(tracker)
        if self._unsent:
            self._reactor.after(_RECOUNT_SECONDS, self._recount)

    def _check_keys(self) -> None:
        while has_message(self._zap):
            version, number, _, address, _, mechanism, *credentials = self._zap.recv_multipart()
            role = self.keyring.roles.get(credentials[0]) if mechanism == b"CURVE" else None
            status = [b"200", b"", role.encode()] if role else [b"400", b"", b""]
            self._zap.send_multipart([version, number, *status, b""])
            if not role and address not in self._logged and len(self._logged) < _LOGGED_REFUSALS:
                self._logged.add(address)
                log.warning("Refused a connection from %s: its key is unknown or revoked.", address.decode())

    def _drain(self) -> None:
        for _ in range(_CHUNKS_AT_A_TIME):
            if self._router.closed or not has_message(self._router):
                return
            connection = self._router.recv()
            chunk = self._router.recv(copy=False)
            role = cast(Role, chunk.get("User-Id"))
            data = chunk.bytes
            descriptor = chunk.get(_SRCFD)
            while chunk.more:  # No peer of ours sends that.
                chunk = self._router.recv(copy=False)
                data = b""
            self._deliver(connection, descriptor, role, data)
        self._reactor.soon(self._drain)
