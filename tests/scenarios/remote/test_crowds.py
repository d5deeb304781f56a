"""Remote clients in numbers, and remote pools while the store does not answer."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec
import pytest
import zmq

from sched_protocol.limits import MIB
from sched_protocol.remote import messages
from sched_protocol.remote.keys import Key, public_half
from sched_protocol.remote.messages import Call
from sched_protocol.requests import GetRun, GetStatus
from sched_protocol.wire import decode_reply, encode_request, new_request_id
from tests.harness import TIMEOUT, is_alive, wait_until
from tests.supervisor.server.leading.outages import blocked_statement, locked_file
from tests.supervisor.server.listeners.crowds import descriptors, peak_mib, with_descriptors

DESCRIPTORS = 320


@pytest.fixture
def connect():
    context = zmq.Context()

    def connect(supervisor, key):
        supervisor.client.status()  # a new key is admitted between the turn that made it and the next
        key, peer = Key.read(key), context.socket(zmq.DEALER)
        peer.curve_serverkey, peer.curve_secretkey = key.server, key.secret
        peer.curve_publickey, peer.rcvtimeo = public_half(key.secret), int(TIMEOUT * 1000)
        peer.sndtimeo, peer.linger = peer.rcvtimeo, 0
        peer.sndhwm = peer.rcvhwm = 0
        peer.reconnect_ivl = -1  # like a client with nothing more to ask
        peer.connect(supervisor.address)
        peers.append(peer)
        return peer

    peers = []
    yield connect
    context.destroy(linger=0)


@pytest.fixture
def cramped(machine):
    leader = machine()
    leader.prefix = with_descriptors(DESCRIPTORS)
    return leader.listen(workers=1)


def call(peer, request, number=0):
    message = request if isinstance(request, bytes) else encode_request(new_request_id(), request)
    for chunk in messages.chunks(Call(number, message)):
        peer.send(chunk)


def answer(peer):
    while not isinstance(
        message := msgspec.msgpack.decode(peer.recv(), type=messages.Down), messages.CallReply
    ):
        pass
    return message.number, decode_reply(message.reply)


def test_more_remote_clients_than_descriptors_take_turns_and_a_pool_stays(cramped, machine, connect, dial):
    pool, key = machine().work(cramped.key("worker"), cramped), cramped.key("client")
    for _ in range(DESCRIPTORS // 32 + 1):
        peers = [connect(cramped, key) for _ in range(32)]
        for peer in peers:
            call(peer, GetStatus())
        for peer in peers:
            answer(peer)
        assert descriptors(cramped) < DESCRIPTORS - 50
    cramped.client.reload()
    assert dial(key, cramped).enqueue("jobs.echo", 1).result(TIMEOUT) == 1
    assert pool.log.count("Connected to") == 1
    assert "Too many open files" not in cramped.log


def test_connections_that_never_speak_leave_room_for_workers_and_make_way(cramped, dial):
    key = cramped.key("client")
    with ExitStack() as crowd:
        for _ in range(DESCRIPTORS + 50):
            before, peer = descriptors(cramped), crowd.enter_context(socket.socket())
            peer.settimeout(0.005)
            peer.connect_ex(("127.0.0.1", int(cramped.address.rpartition(":")[2])))
            cramped.client.status()
            assert before < DESCRIPTORS - 50
        cramped.client.reload()
        assert dial(key, cramped).enqueue("jobs.echo", 1).result(TIMEOUT) == 1


def test_a_call_with_no_room_is_told_to_try_again_until_a_peer_that_stopped_halfway_has_gone(leader, connect):
    def refusal():
        call(other, bytes(40 * MIB))
        return answer(other)[1].refusal[0]

    def peer_that_has_the_room():
        """Either call may arrive first, and one that has found no room never takes any."""
        peer = connect(leader, key)
        peer.send(next(messages.chunks(Call(0, bytes(60 * MIB)))))
        if refusal() == "TryAgain":
            return peer
        peer.close(linger=0)
        return None

    key = leader.key("client")
    other = connect(leader, key)
    slow = wait_until(peer_that_has_the_room)
    call(other, GetStatus())
    assert answer(other)[1].refusal is None
    slow.close(linger=0)
    wait_until(lambda: refusal() == "InvalidRequest")


def test_many_large_requests_at_once_are_all_taken(machine, dial):
    leader = machine().listen("--paused", workers=1)
    client, data = dial(leader.key("client"), leader), bytes(8 * MIB)
    with ThreadPoolExecutor(20) as threads:
        assert len(set(threads.map(lambda _: client.enqueue("jobs.echo", data), range(20)))) == 20


def test_many_readers_of_a_large_result_take_bounded_memory(machine, connect):
    leader = machine().listen(workers=1)
    run, peer = leader.client.enqueue("jobs.echo", bytes(10 * MIB)), connect(leader, leader.key("client"))
    run.wait(TIMEOUT)
    before = peak_mib(leader)
    for number in range(50):
        call(peer, GetRun(run.id), number)
    assert [answer(peer)[0] for _ in range(50)] == list(range(50))
    assert peak_mib(leader) - before < 300


def test_replies_for_a_peer_that_has_gone_hold_up_no_other(machine, connect):
    leader = machine().listen(workers=1)
    run, peer = leader.client.enqueue("jobs.echo", bytes(10 * MIB)), connect(leader, leader.key("client"))
    run.wait(TIMEOUT)
    for number in range(50):
        call(peer, GetRun(run.id), number)
    answer(peer)
    peer.close(linger=0)
    assert run.status().state == "succeeded"


def test_polls_past_the_limit_are_turned_away_and_keep_no_other_request_out(machine, connect, traces):
    leader = machine().listen(workers=1)
    run, peer = leader.client.enqueue("jobs.tick"), connect(leader, leader.key("client"))
    for number in range(10_001):
        call(peer, GetRun(run.id, wait=60), number)
    number, reply = answer(peer)
    assert (number, reply.refusal[0]) == (10_000, "TryAgain")
    call(peer, GetStatus(), 10_001)
    assert answer(peer)[1].refusal is None


@pytest.mark.parametrize("store", ["postgres", "sqlite"])
def test_a_cancel_reaches_a_remote_pool_while_the_store_is_held_up(request, machine, traces, dial, store):
    url = request.getfixturevalue("postgres_url") if store == "postgres" else None
    leader = machine().listen("--lease", "1h", *(["--store", url] if url else []))
    pool, admin = machine().work(leader.key("worker"), leader), dial(leader.key("admin"), leader)
    run = admin.enqueue("jobs.tick")
    (worker,) = traces.wait_for_attempt(1)
    with ThreadPoolExecutor() as threads:
        with blocked_statement(leader, url) if url else locked_file(leader):
            cancelled = threads.submit(run.cancel)
            wait_until(lambda: not is_alive(worker))
            assert not cancelled.done()
        assert cancelled.result() is True
    assert run.wait(TIMEOUT).state == "cancelled"
    assert admin.enqueue("jobs.where").result(TIMEOUT) == pool.pid
