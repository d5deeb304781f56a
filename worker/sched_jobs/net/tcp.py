"""The link to supervisors on other machines. One thread in each process carries all of its requests."""

import os
import select
import socket
import threading
from contextlib import suppress
from itertools import count
from time import monotonic

from sched_protocol.errors import Forbidden
from sched_protocol.remote.keys import Key
from sched_protocol.remote.leader_finder import Trunk
from sched_protocol.remote.messages import Answer, Call, read_addresses

from .io import READ, Waits
from .retry import Lost

_NO_SIGPIPE = int(getattr(socket, "MSG_NOSIGNAL", 0))

# By process, as sockets and threads do not survive a fork. Those of a parent are kept, and never touched.
_operators: dict[tuple[int, tuple[str, ...], str], "_Operator"] = {}


class TcpLink:
    def __init__(self, address: str) -> None:
        self._addresses = read_addresses(address)
        self.address = ",".join(self._addresses)

    def exchange(self, message: bytes, deadline: float) -> Waits[bytes]:
        operator = self._operator()
        try:
            ear, bell = socket.socketpair()
        except OSError as error:
            raise Lost(error.strerror or str(error), sent=False) from None
        errand = _Errand(message, bell)
        with ear, bell:
            number = operator.take(errand)
            try:
                while errand.result is None and (left := deadline - monotonic()) > 0:
                    yield READ, ear.fileno(), left
            finally:
                was_sent = operator.forget(number)
                errand.silence()
        if isinstance(errand.result, bytes):
            return errand.result
        raise errand.result or Lost("it did not reply" if was_sent else operator.trouble, was_sent)

    def _operator(self) -> "_Operator":
        key = os.environ.get("SCHED_KEY", "")
        place = os.getpid(), self._addresses, key
        if place not in _operators:
            operator = _Operator(self._addresses, Key.read(key))
            if _operators.setdefault(place, operator) is operator:
                operator.start()
            else:
                operator.close()
        return _operators[place]


class _Errand:
    def __init__(self, message: bytes, bell: socket.socket) -> None:
        self.message = message
        self.result: bytes | Exception | None = None
        self._bell: socket.socket | None = bell
        self._lock = threading.Lock()  # or a ring could reach the next owner of the descriptor

    def finish(self, result: bytes | Exception) -> None:
        with self._lock:
            if self._bell:
                self.result = result
                self._bell.send(b".", _NO_SIGPIPE)

    def silence(self) -> None:
        with self._lock:
            self._bell = None


class _Operator(threading.Thread):
    """An errand belongs to whoever pops it, which is atomic."""

    def __init__(self, addresses: tuple[str, ...], key: Key) -> None:
        super().__init__(name="sched-link", daemon=True)
        self._trunk = Trunk(addresses, key, as_pool=False)
        self._ear, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._numbers = count()
        self._unsent: dict[int, _Errand] = {}
        self._unanswered: dict[int, _Errand] = {}
        self.trouble = "it did not reply"

    def take(self, errand: _Errand) -> int:
        number = next(self._numbers)
        self._unsent[number] = errand
        with suppress(BlockingIOError):
            self._bell.send(b".")
        return number

    def forget(self, number: int) -> bool:
        """Returns whether it may have been sent."""
        was_sent = self._unsent.pop(number, None) is None
        self._unanswered.pop(number, None)
        return was_sent

    def close(self) -> None:
        self._trunk.close()
        self._ear.close()
        self._bell.close()

    def run(self) -> None:
        poll = select.poll()
        poll.register(self._trunk, READ)
        poll.register(self._ear, READ)
        while True:
            is_busy = self._unsent or self._unanswered
            if self._ear.fileno() in dict(poll.poll(self._trunk.patience * 1000 if is_busy else None)):
                self._ear.recv(4096)
            try:
                self._work()
            except Exception as error:  # such as running out of descriptors, which may pass
                _fail(self._unsent, f"{error}", sent=False)

    def _work(self) -> None:
        trunk = self._trunk
        if self._unsent or self._unanswered:
            trunk.redial()
        self._listen()
        while trunk.lead and self._unsent:
            for number in list(self._unsent):
                if errand := self._unsent.pop(number, None):
                    self._unanswered[number] = errand
                    trunk.lead.line.send(Call(number, errand.message))
            self._listen()
        if trunk.lead is None:
            self.trouble = trunk.trouble
            if refusal := trunk.take_refusal():
                for errand in _pop_all(self._unsent):
                    errand.finish(Forbidden(refusal))

    def _listen(self) -> None:
        lead = self._trunk.lead
        for answer in self._trunk.attend():
            if isinstance(answer, Answer) and (errand := self._unanswered.pop(answer.number, None)):
                errand.finish(answer.reply)
        if self._trunk.lead != lead:
            _fail(self._unanswered, "it closed the connection, or lost the lead", sent=True)


def _fail(errands: dict[int, _Errand], cause: str, sent: bool) -> None:
    for errand in _pop_all(errands):
        errand.finish(Lost(cause, sent))


def _pop_all(errands: dict[int, _Errand]) -> list[_Errand]:
    return [errand for number in list(errands) if (errand := errands.pop(number, None))]
