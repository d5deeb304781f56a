"""The client against a stand-in for the supervisor that drops, refuses and stalls on cue."""

import asyncio
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import Raw

from sched_jobs import AsyncClient, Client, Forbidden, UnknownJob, Unreachable
from sched_jobs.net import retry, unix
from sched_protocol.errors import InDoubt, StoreFailed, TryAgain, UnknownRun
from sched_protocol.locations import GROUP_SOCKET, OWNER_SOCKET, socket_path
from sched_protocol.values import unpack_call
from sched_protocol.wire import Deframer, Reply, decode_request, encode, frame

DROP, STALL = "drop", "stall"


class StandIn(socketserver.ThreadingUnixStreamServer):
    """Follows its cues. After those, it answers an enqueue with the first argument as the run's id."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, folder, cues, name):
        with socket_path(str(folder), name) as path:
            super().__init__(path, None)
        self.cues, self.request_ids, self.connections = list(cues), [], []
        self.stalled = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, connection, address):
        self.connections.append(connection)
        deframer = Deframer()
        while data := connection.recv(65536):
            for request_id, request in map(decode_request, deframer.feed(data)):
                self.request_ids.append(request_id)
                cue = self.cues.pop(0) if self.cues else None
                if cue == DROP:
                    return
                if cue == STALL:
                    self.stalled.set()
                elif cue:
                    connection.sendall(frame(encode(Reply.refusing(request_id, cue))))
                else:
                    run_id = unpack_call(request.calls[0])[0][0]
                    connection.sendall(frame(encode(Reply(request_id, Raw(encode(run_id))))))


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(*cues, name=OWNER_SOCKET, folder=tmp_path):
        servers.append(StandIn(folder, cues, name))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(params=["blocking", "asyncio"])
def enqueue(request, tmp_path):
    def call(*args, timeout=60, folder=tmp_path):
        if request.param == "blocking":
            return Client(folder, timeout=timeout).enqueue("job", *args).id
        return asyncio.run(AsyncClient(folder, timeout=timeout).enqueue("job", *args)).id

    return call


def test_a_request_is_resent_with_its_request_id_until_it_is_answered(serve, enqueue):
    server = serve(DROP, TryAgain("busy"), DROP)
    assert [enqueue(1), enqueue(2)] == [1, 2]
    assert server.request_ids[:4] == [server.request_ids[0]] * 4
    assert len(set(server.request_ids)) == 2


def test_a_refusal_is_raised_and_not_resent(serve, enqueue):
    server = serve(UnknownJob("no such job"))
    with pytest.raises(UnknownJob, match="no such job"):
        enqueue(1)
    assert len(server.request_ids) == 1


def test_a_request_waits_for_a_supervisor_that_is_starting(serve, enqueue):
    threading.Timer(0.05, serve).start()
    assert enqueue(1) == 1


def test_with_no_supervisor_the_error_names_the_address_and_says_that_nothing_landed(enqueue, tmp_path):
    with pytest.raises(Unreachable, match=r"nothing listens there.*had no effect") as caught:
        enqueue(1, timeout="50ms")
    assert str(tmp_path) in str(caught.value)
    assert not caught.value.may_have_landed


def test_an_unanswered_request_may_have_landed(serve, enqueue):
    serve(STALL)
    with pytest.raises(Unreachable, match=r"did not reply.*may have taken effect") as caught:
        enqueue(1, timeout="200ms")
    assert caught.value.may_have_landed


@pytest.mark.parametrize("first", [DROP, InDoubt("the connection was cut")], ids=["dropped", "in doubt"])
def test_a_failing_store_does_not_refuse_a_request_that_may_have_landed(serve, enqueue, first):
    serve(first, *[StoreFailed("the password is wrong")] * 1000)
    with pytest.raises(Unreachable, match="may have taken effect") as caught:
        enqueue(1, timeout="200ms")
    assert caught.value.may_have_landed


def test_a_large_request_is_sent_whole(serve, enqueue):
    serve()
    assert enqueue(1, bytes(8 * 2**20)) == 1


def test_a_state_folder_may_be_deeper_than_a_socket_path_can_be(serve, enqueue, tmp_path):
    folder = tmp_path / ("deep" * 40)
    folder.mkdir()
    serve(folder=folder)
    assert enqueue(1, folder=folder) == 1


def test_connections_that_the_supervisor_closed_are_replaced(serve, enqueue):
    server = serve()
    enqueue(1)
    server.connections[0].shutdown(socket.SHUT_RDWR)
    assert [enqueue(2), enqueue(3)] == [2, 3]
    assert len(server.connections) == 2


def test_the_timeout_of_a_result_is_not_stretched_to_the_clients_own(tmp_path, monkeypatch):
    monkeypatch.setattr("sched_jobs.net.retry._LATE_POLL", 0.01)
    with pytest.raises(Unreachable, match=r"within (\d+ms|[\d.]+s):"):
        Client(tmp_path, timeout="2m").get(1).result(timeout="50ms")


def test_a_poll_that_is_turned_away_pauses_before_it_asks_again(serve, tmp_path, monkeypatch):
    pauses = []
    monkeypatch.setattr("sched_jobs.net.io.sleep", pauses.append)
    serve(TryAgain("too many clients"), UnknownRun("gone"))
    with pytest.raises(UnknownRun):
        Client(tmp_path).get(1).result()
    assert pauses == [0.5]


def test_threads_get_their_own_replies(serve, tmp_path):
    serve()
    client = Client(tmp_path)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda n: client.enqueue("job", n).id, range(500))) == list(range(500))


def test_many_tasks_share_a_few_connections(serve, tmp_path):
    async def main():
        return await asyncio.gather(*(AsyncClient(tmp_path).enqueue("job", n) for n in range(1000)))

    server = serve()
    assert [run.id for run in asyncio.run(main())] == list(range(1000))
    assert len(server.connections) <= 32


def test_a_stalled_request_blocks_no_other_task_and_can_be_cancelled(serve, tmp_path):
    async def main():
        client = AsyncClient(tmp_path)
        stalled = asyncio.create_task(client.enqueue("job", 1))
        await asyncio.to_thread(server.stalled.wait)
        beside = await client.enqueue("job", 2)
        stalled.cancel()
        await asyncio.wait([stalled])
        return beside.id, (await client.enqueue("job", 3)).id

    server = serve(STALL)
    assert asyncio.run(main()) == (2, 3)


@pytest.fixture
def denied(monkeypatch):
    """The sockets that this user may not use. File modes would not do, as they do not bind root."""
    names, connect = set(), unix._Connection

    def guarded(folder, name):
        if name in names:
            raise PermissionError
        return connect(folder, name)

    monkeypatch.setattr(unix, "_Connection", guarded)
    return names


def test_a_user_who_is_not_the_owner_uses_the_groups_socket(serve, enqueue, denied):
    serve(name=GROUP_SOCKET)
    denied.add(OWNER_SOCKET)
    assert enqueue(1) == 1


def test_a_user_who_may_use_neither_socket_is_told_at_once(enqueue, denied):
    denied.update((OWNER_SOCKET, GROUP_SOCKET))
    with pytest.raises(Forbidden, match="--socket-group"):
        enqueue(1)


def test_the_environment_names_the_state_folder_and_the_timeout(serve, tmp_path, monkeypatch):
    client = Client()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SCHED_STATE", raising=False)
    monkeypatch.setenv("SCHED_TIMEOUT", "10ms")
    with pytest.raises(Unreachable, match=r"/\.sched within"):
        client.status()
    serve()
    monkeypatch.setenv("SCHED_TIMEOUT", "60")
    monkeypatch.setenv("SCHED_STATE", str(tmp_path))
    assert client.enqueue("job", 1).id == 1


@pytest.mark.parametrize("timeout", ["soon", "0", "121"])
def test_a_bad_timeout_is_refused_by_name(timeout, monkeypatch):
    with pytest.raises(ValueError, match=r"^timeout"):
        Client(timeout=timeout)
    monkeypatch.setenv("SCHED_TIMEOUT", timeout)
    with pytest.raises(ValueError, match=r"^SCHED_TIMEOUT"):
        Client().status()


def test_a_client_that_was_suspended_for_minutes_does_not_resend_what_may_have_landed(
    serve, enqueue, monkeypatch
):
    server = serve(DROP)
    monkeypatch.setattr(retry.time, "clock_gettime", lambda clock: 600.0 * len(server.request_ids))
    with pytest.raises(Unreachable) as caught:
        enqueue(7)
    assert caught.value.may_have_landed
    assert len(server.request_ids) == 1
