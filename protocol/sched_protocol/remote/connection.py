"""A remote pool or client keeps one connection to each supervisor, and learns from it whether that leads."""

import selectors
from collections.abc import Iterator
from math import inf
from time import monotonic

import msgspec
import zmq
from zmq.utils.monitor import recv_monitor_message

from . import messages
from .keys import Key, public_half
from .messages import CallReply, CommandsMessage, Hello, Leading, NotLeading, Rejected, has_message

_PROMPT_SECONDS = 2.0
"""A supervisor that is up answers a new connection within this long."""
_AUTH_FAILURES = 3
_STEADY_SECONDS = 0.5
"""A refusal is believed once it is this steady. A standby learns of a new key a moment after the leader."""
_GREETING = b"\xff"
"""The first byte that any ZeroMQ socket sends."""
_OTHER_SERVER = "the key in SCHED_KEY was made for another supervisor, with a different store"
_CAUSES = {
    zmq.Event.CONNECT_RETRIED: "nothing answers there (is sched-supervisor running, with --listen?)",
    zmq.Event.DISCONNECTED: "it closed the connection",
    zmq.Event.HANDSHAKE_FAILED_NO_DETAIL: "it closed the connection during the handshake",
    zmq.Event.HANDSHAKE_FAILED_PROTOCOL: "what listens there is not a sched-supervisor",
    zmq.Event.HANDSHAKE_FAILED_AUTH: "it does not know the key in SCHED_KEY, which may have been revoked",
}
_decode = msgspec.msgpack.Decoder(messages.Down).decode


class SupervisorConnection:
    """Each connection has a socket of its own, so that nothing sent on one can arrive late on the next.

    A supervisor that cannot decrypt the handshake just hangs up, and so does a proxy with nothing behind it.
    To tell them apart, a hang-up is followed by a plain connection that only listens for a greeting.
    """

    def __init__(self, address: str, key: Key, hello: Hello, selector: selectors.BaseSelector) -> None:
        self.address = address
        self._key = key
        self._hello = hello
        self._selector = selector
        self._context = zmq.Context()  # its own, as a slow name lookup holds up a whole context
        self._socket: zmq.Socket[bytes]
        self._monitor: zmq.Socket[bytes]
        self.is_open = False
        """The two sockets exist only while this is true."""
        self._auth_failures: list[float] = []
        self._probing = False
        self.dialled_at = self.led_at = -inf
        self.leadership: Leading | NotLeading | None = None
        self.last_error: str | None = None
        """Why the last connection ended."""
        self.is_refused = self.was_leading = False

    @property
    def is_undecided(self) -> bool:
        """Whether its first answer may be moments away."""
        return not (self.leadership or self.last_error) and monotonic() < self.dialled_at + _PROMPT_SECONDS

    @property
    def why_not_leading(self) -> str:
        if isinstance(self.leadership, NotLeading):
            return self.leadership.why
        return self.last_error or "it did not reply"

    def dial(self) -> None:
        self.dialled_at = monotonic()
        socket = self._socket = self._context.socket(zmq.STREAM if self._probing else zmq.DEALER)
        self._monitor = socket.get_monitor_socket(sum(_CAUSES))
        self.is_open = True
        for each in socket, self._monitor:
            self._selector.register(each.fileno(), selectors.EVENT_READ)
        socket.set(zmq.IPV6, "[" in self.address)
        socket.set(zmq.CONNECT_TIMEOUT, int(_PROMPT_SECONDS * 1000))
        socket.set(zmq.SNDHWM, 0)
        messages.set_keepalive(socket)
        if not self._probing:
            socket.set(zmq.CURVE_SERVERKEY, self._key.server)
            socket.set(zmq.CURVE_SECRETKEY, self._key.secret)
            socket.set(zmq.CURVE_PUBLICKEY, public_half(self._key.secret))
        socket.connect(self.address)
        if not self._probing:
            self.send(self._hello)

    def send(self, message: messages.Up) -> None:
        try:
            for chunk in messages.chunks(message):
                self._socket.send(chunk, zmq.NOBLOCK)
        except zmq.Again:
            pass  # the connection has just ended, as `receive` will find

    def receive(self) -> Iterator[CallReply | CommandsMessage]:
        while self.is_open and has_message(self._socket):
            if self._probing:
                self._read_greeting()
            elif message := self._read():
                yield message
        if self.is_open and has_message(self._monitor):
            event = zmq.Event(recv_monitor_message(self._monitor)["event"])
            # What came just before the end, such as the answer to a stop, still counts.
            while self.is_open and not self._probing and has_message(self._socket):
                if message := self._read():
                    yield message
            if self.is_open:
                self._on_ended(event)

    def clear_refusal(self) -> None:
        self.is_refused = False
        self._auth_failures = []

    def close(self) -> None:
        self._disconnect()
        self._context.term()

    def _read(self) -> CallReply | CommandsMessage | None:
        message: messages.Down = _decode(self._socket.recv())
        if isinstance(message, CallReply | CommandsMessage):
            return message
        if isinstance(message, Rejected):
            self._disconnect()
            self.last_error = message.why
            self.is_refused = True
        elif message != self.leadership:
            self.leadership = message
            self.led_at = monotonic()
            self.last_error = None
            self.clear_refusal()
        return None

    def _read_greeting(self) -> None:
        _, data = self._socket.recv_multipart()
        if data.startswith(_GREETING):
            self._disconnect()
            self._probing = False

    def _on_ended(self, event: zmq.Event) -> None:
        is_prompt = monotonic() < self.dialled_at + _PROMPT_SECONDS
        self._probing = event == zmq.Event.HANDSHAKE_FAILED_NO_DETAIL and is_prompt and not self._probing
        failures = self._auth_failures
        if self._probing or event == zmq.Event.HANDSHAKE_FAILED_AUTH:
            failures.append(self.dialled_at)
        else:
            failures.clear()
        self.is_refused = len(failures) >= _AUTH_FAILURES and failures[-1] - failures[0] >= _STEADY_SECONDS
        self.last_error = _OTHER_SERVER if self.is_refused and self._probing else _CAUSES[event]
        self._disconnect()

    def _disconnect(self) -> None:
        self.was_leading = isinstance(self.leadership, Leading)
        if self.is_open:
            self._socket.disable_monitor()
            for socket in self._socket, self._monitor:
                self._selector.unregister(socket.fileno())
                socket.close(linger=0)
        self.is_open = False
        self.leadership = None
