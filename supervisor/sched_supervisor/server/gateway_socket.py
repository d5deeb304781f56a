"""The encrypted socket that remote peers connect to. It lets in only the keys on the keyring."""

import logging
import os
import socket
from collections.abc import Callable
from typing import cast

import zmq

from sched_protocol.keys import new_secret
from sched_protocol.network import PIECE_BYTES, has_message, notice_silence
from sched_protocol.records import Role
from sched_worker.loop import Loop

from ..store.keys import Keyring

_ZAP = "inproc://zeromq.zap.01"
_PIECES_AT_A_TIME = 256
_UNREAD_PIECES = 64
"""Of each peer."""
_FRAME_OVERHEAD = 1024
_FAREWELL_MILLISECONDS = 250
_NAMED_STRANGERS = 100
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)

log = logging.getLogger("sched")


class GatewaySocket:
    def __init__(
        self,
        loop: Loop,
        listener: socket.socket,
        keyring: Keyring,
        deliver: Callable[[bytes, Role, bytes], None],
    ) -> None:
        """`deliver` gets each piece with the connection that it came on, and the role of its key."""
        self._loop, self.keyring, self._deliver = loop, keyring, deliver
        self._strangers: set[bytes] = set()
        self._will_drain = False
        self._context = zmq.Context()
        self._zap: zmq.Socket[bytes] = self._context.socket(zmq.REP)
        self._zap.bind(_ZAP)
        self._router: zmq.Socket[bytes] = self._context.socket(zmq.ROUTER)
        for option, value in {
            zmq.CURVE_SERVER: 1,
            zmq.CURVE_SECRETKEY: keyring.secret or new_secret(),
            zmq.ZAP_DOMAIN: b"sched",
            zmq.ZAP_ENFORCE_DOMAIN: 1,
            zmq.ROUTER_MANDATORY: 1,
            zmq.MAXMSGSIZE: PIECE_BYTES + _FRAME_OVERHEAD,
            zmq.RCVHWM: _UNREAD_PIECES,
            zmq.IPV6: listener.family == socket.AF_INET6,
            zmq.USE_FD: os.dup(listener.fileno()),
        }.items():
            self._router.set(option, cast(int | bytes, value))
        notice_silence(self._router)
        self._router.bind("tcp://*:*")  # with USE_FD, only the scheme counts
        loop.watch(self._zap.fileno(), self._check_keys)
        loop.watch(self._router.fileno(), self._drain)
        self._check_keys()
        self._drain_soon()

    def send(self, connection: bytes, data: bytes) -> bool:
        """False if the peer has gone. One that does not read loses the message, and will ask again."""
        self._drain_soon()  # sending can swallow the edge by which the descriptor tells of a message
        try:
            self._router.send(connection, _MORE | _NOBLOCK)
            self._router.send(data, _NOBLOCK)
        except zmq.ZMQError as error:
            return error.errno == zmq.EAGAIN
        return True

    def close(self) -> None:
        self._loop.unwatch(self._zap.fileno())
        self._loop.unwatch(self._router.fileno())
        self._context.destroy(linger=_FAREWELL_MILLISECONDS)

    def _check_keys(self) -> None:
        while has_message(self._zap):
            version, number, _, address, _, mechanism, *credentials = self._zap.recv_multipart()
            role = self.keyring.roles.get(credentials[0]) if mechanism == b"CURVE" else None
            verdict = [b"200", b"", role.encode()] if role else [b"400", b"", b""]
            self._zap.send_multipart([version, number, *verdict, b""])
            if not role and address not in self._strangers and len(self._strangers) < _NAMED_STRANGERS:
                self._strangers.add(address)
                log.warning("Refused a connection from %s: its key is unknown or revoked.", address.decode())

    def _drain_soon(self) -> None:
        if not self._will_drain:
            self._will_drain = True
            self._loop.after(0, self._drain)

    def _drain(self) -> None:
        self._will_drain = False
        for _ in range(_PIECES_AT_A_TIME):
            if self._router.closed or not has_message(self._router):
                return
            connection, piece = self._router.recv(), self._router.recv(copy=False)
            role, data = cast(Role, piece.get("User-Id")), piece.bytes
            while piece.more:  # no peer of ours sends that
                piece, data = self._router.recv(copy=False), b""
            self._deliver(connection, role, data)
        self._drain_soon()
