import socket
from contextlib import suppress

import msgspec
import pytest
import zmq

from sched_protocol.jobs import JobSpec
from sched_protocol.pool.messages import JobsDefined
from sched_protocol.pool.session import Report
from sched_protocol.remote import messages
from sched_protocol.remote.keys import Key, public_half
from sched_protocol.remote.messages import CHUNK_BYTES, LAST, MORE, Call, Hello, ReportMessage
from sched_protocol.schedules import Cron
from sched_protocol.wire import VERSION, decode_reply, encode
from tests.harness import TIMEOUT


@pytest.fixture
def context():
    context = zmq.Context()
    context.linger = 0  # a socket that is collected with unsent messages would hang `destroy`
    yield context
    context.destroy(linger=0)


def connect(context, supervisor, role):
    key, peer = Key.read(supervisor.key(role)), context.socket(zmq.DEALER)
    peer.curve_serverkey, peer.curve_secretkey = key.server, key.secret
    peer.curve_publickey, peer.rcvtimeo = public_half(key.secret), int(TIMEOUT * 1000)
    peer.connect(supervisor.address)
    return peer


def answer(peer, *frames):
    peer.send_multipart(frames)
    return msgspec.msgpack.decode(peer.recv(), type=messages.Down)


def report(pool, *events):
    return LAST + encode(ReportMessage(Report(pool, 0, 1, 1, list(events))))


def test_bad_messages_are_rejected_and_the_supervisor_goes_on(leader, context):
    worker, client = connect(context, leader, "worker"), connect(context, leader, "client")
    on_mars = JobsDefined("source", [JobSpec("job", Cron("* * * * *", "Mars/Olympus"))])
    for peer, frames, why in [
        (client, [b""], "not valid"),
        (client, [LAST + b"\xc1"], "not valid"),
        (client, [LAST + b"\x91" * 100_000], "not valid"),
        (client, [LAST, b"two", b"more"], "not valid"),
        (client, [LAST + encode(Hello(VERSION + 1, False))], "install the same release"),
        (client, [report("pool.1")], "role worker"),
        (worker, [report("local.1")], "cannot have that name"),
        (worker, [report("a@b")], "cannot have that name"),
        (worker, [report("pool.1", on_mars)], "Mars/Olympus"),
    ]:
        assert why in answer(peer, *frames).why

    refusal = decode_reply(answer(client, LAST + encode(Call(1, b"nonsense"))).reply).refusal
    assert refusal[0] == "InvalidRequest"
    for _ in range(64):
        client.send(MORE + bytes(CHUNK_BYTES))
    assert "64 MiB" in answer(client, MORE + bytes(CHUNK_BYTES)).why
    assert leader.client.health() == []


def test_nothing_is_served_without_encryption(leader, context, dial):
    key, plain = leader.key("admin"), context.socket(zmq.DEALER)
    monitor = plain.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    plain.connect(leader.address)
    plain.send(LAST + encode(Hello(VERSION, False)))
    assert monitor.poll(TIMEOUT * 1000)
    assert not plain.poll(0)
    plain.disable_monitor()

    with socket.create_connection(("127.0.0.1", leader.address.rpartition(":")[2]), TIMEOUT) as browser:
        browser.sendall(b"GET / HTTP/1.1\r\n\r\n")
        with suppress(ConnectionResetError):
            while browser.recv(4096):  # until it hangs up
                pass
    assert dial(key, leader).status().ready


def test_a_port_that_is_taken_stops_the_start(leader, machine):
    second = machine().start("jobs", "--listen", leader.address, wait=False)
    assert second.wait_for_exit() == 1
    assert "--listen cannot listen on 127.0.0.1" in second.log
