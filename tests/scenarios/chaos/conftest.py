import socket

import pytest

from sched_protocol.locations import OWNER_SOCKET, socket_path
from sched_protocol.wire import Deframer, decode_reply
from tests.harness import TIMEOUT

JOBS = """
import os, time
from sched_jobs import job

@job(name="note")
def note(number, padding=None):
    with open("notes", "a") as notes:
        print(number, file=notes)

@job(name="held")
def held(number):
    note(number)
    while not os.path.exists("go"):
        time.sleep(0.01)

@job(name="nested")
def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value

@job(name="sized")
def sized(size):
    return bytes(size)

@job(name="loud")
def loud(size):
    print("x" * size)
"""


@pytest.fixture
def host(supervisor):
    """A supervisor that has the module `jobs`, and has yet to be started."""
    supervisor.write("jobs.py", JOBS)
    return supervisor


@pytest.fixture
def exchange(supervisor):
    """Sends raw bytes to the supervisor on a new connection, and returns its reply."""

    def exchange(data):
        with socket.socket(socket.AF_UNIX) as peer, socket_path(str(supervisor.state), OWNER_SOCKET) as path:
            peer.settimeout(TIMEOUT)
            peer.connect(path)
            peer.sendall(data)
            deframer, replies = Deframer(), []
            while not replies:
                received = peer.recv(2**16)
                assert received, "the supervisor hung up without a reply"
                replies = deframer.feed(received)
            return decode_reply(replies[0])

    return exchange
