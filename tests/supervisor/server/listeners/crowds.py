"""Many local clients, as plain sockets that a test moves by hand."""

import os
import resource
import socket
import sys
from contextlib import ExitStack, suppress

from sched_protocol.locations import OWNER_SOCKET, socket_path
from sched_protocol.wire import decode_reply, encode_request, frame, new_request_id
from tests.harness import TIMEOUT


def with_descriptors(count):
    """A prefix for a command."""
    code = f"import os, resource, sys; resource.setrlimit({resource.RLIMIT_NOFILE}, ({count}, {count}))"
    return sys.executable, "-c", f"{code}; os.execv(sys.argv[1], sys.argv[1:])"


def peak_mib(supervisor):
    with open(f"/proc/{supervisor.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) // 1024


def descriptors(supervisor):
    return len(os.listdir(f"/proc/{supervisor.pid}/fd"))


def framed(request):
    return frame(encode_request(new_request_id(), request))


class Crowd(ExitStack):
    def __init__(self, supervisor):
        super().__init__()
        self._state = str(supervisor.state)

    def connect(self, *requests):
        peer = self.enter_context(socket.socket(socket.AF_UNIX))
        peer.settimeout(TIMEOUT)
        with socket_path(self._state, OWNER_SOCKET) as path:
            peer.connect(path)
        peer.sendall(b"".join(map(framed, requests)))
        return peer


def receive(peer):
    """The next reply."""

    def exactly(size):
        data = bytearray()
        while len(data) < size:
            data += (received := peer.recv(size - len(data)))
            assert received, "the supervisor hung up"
        return data

    return decode_reply(exactly(int.from_bytes(exactly(4))))


def stuff(peer, data, timeout=0.02):
    """Send as much as the supervisor takes. Returns how much that was."""
    peer.settimeout(timeout)
    rest = memoryview(data)
    with suppress(TimeoutError, ConnectionError):
        while rest:
            rest = rest[peer.send(rest) :]
    peer.settimeout(TIMEOUT)
    return len(data) - len(rest)
