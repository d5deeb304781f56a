"""However many clients come, and whatever they send or leave unread, they wait and the supervisor goes on."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from sched_protocol.inbox.postgres import SCHEMA
from sched_protocol.limits import MIB
from sched_protocol.requests import Declared, Enqueue, GetRun, GetStatus
from sched_protocol.values import pack_call
from tests.harness import TIMEOUT, wait_until
from tests.supervisor.server.leading.outages import blocked_statement
from tests.supervisor.server.listeners.crowds import (
    Crowd,
    descriptors,
    framed,
    peak_mib,
    receive,
    stuff,
    with_descriptors,
)
from tests.supervisor.server.steps import open_gate, started, steps

DESCRIPTORS = 320
LARGE = """
    from sched_jobs import job

    @job
    def size(data):
        return len(data)

    @job
    def zeros(count):
        return bytes(count)
"""


@pytest.fixture
def cramped(host):
    return host.start("jobs", prefix=with_descriptors(DESCRIPTORS))


def enqueue_step(number):
    return Enqueue("jobs.step", [pack_call((number,), {})], Declared())


def test_more_waiters_than_descriptors_get_their_results_and_keep_out_no_client_and_no_worker(cramped):
    client = cramped.client
    run = client.enqueue("jobs.gated")
    worker = started(cramped)
    with ThreadPoolExecutor(DESCRIPTORS + 50) as threads:
        try:
            results = [threads.submit(run.result, TIMEOUT) for _ in range(DESCRIPTORS + 50)]
            wait_until(lambda: descriptors(cramped) > 100)
            assert cramped.json("status")["ready"]
            os.kill(worker, signal.SIGKILL)
            started(cramped, 2)
            client.reload()
            assert client.enqueue("jobs.step", 1).wait(TIMEOUT).state == "succeeded"
        finally:
            open_gate(cramped)
        assert {result.result() for result in results} == {1}
    assert "Too many open files" not in cramped.log


@pytest.mark.parametrize("requests", [[], [GetStatus()]], ids=["that never spoke", "that were answered"])
def test_idle_connections_make_way(cramped, requests):
    with Crowd(cramped) as crowd:
        for _ in range(DESCRIPTORS // 2):
            crowd.connect(*requests)
        assert cramped.client.enqueue("jobs.step", 1).wait(TIMEOUT).state == "succeeded"
        assert descriptors(cramped) < DESCRIPTORS // 2


def test_a_supervisor_that_inherits_over_a_thousand_descriptors_works(host):
    code = (
        "import os, resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048));"
        "[os.set_inheritable(os.dup(0), True) for _ in range(1100)]; os.execv(sys.argv[1], sys.argv[1:])"
    )
    host.start("jobs", prefix=[with_descriptors(2048)[0], "-c", code])
    runs = [host.client.enqueue("jobs.step", 1) for _ in range(50)]
    assert runs[-1].wait(TIMEOUT).state == "succeeded"


def test_requests_that_stop_halfway_take_bounded_memory_and_keep_no_other_out(supervisor):
    client = supervisor.serve(LARGE, workers=1).client
    most_of_one = (60 * MIB).to_bytes(4) + bytes(59 * MIB)
    with Crowd(supervisor) as crowd:
        for _ in range(20):
            stuff(crowd.connect(), most_of_one)
        assert client.enqueue("jobs.size", bytes(MIB)).result(TIMEOUT) == MIB
    assert peak_mib(supervisor) < 250


def test_a_request_that_has_stalled_gives_its_room_to_one_that_waits(supervisor):
    client = supervisor.serve(LARGE, workers=1).client
    with Crowd(supervisor) as crowd:
        for size in 60, 30:
            stuff(crowd.connect(), (size * MIB).to_bytes(4) + bytes(MIB), TIMEOUT)
        assert client.enqueue("jobs.size", bytes(8 * MIB)).result(TIMEOUT) == 8 * MIB


def test_many_large_requests_at_once_are_all_taken(supervisor):
    client = supervisor.serve(LARGE, "--paused", workers=1).client
    data = bytes(8 * MIB)
    with ThreadPoolExecutor(30) as threads:
        assert len(set(threads.map(lambda _: client.enqueue("jobs.size", data), range(30)))) == 30


def test_many_readers_of_a_large_result_take_bounded_memory(supervisor):
    run = supervisor.serve(LARGE, "--paused", workers=1).client.enqueue("jobs.zeros", 15 * MIB)
    with ThreadPoolExecutor(50) as threads:
        sizes = [threads.submit(lambda: len(run.result(TIMEOUT))) for _ in range(50)]
        supervisor.client.resume()
        assert {size.result() for size in sizes} == {15 * MIB}
    assert peak_mib(supervisor) < 350


def test_clients_that_leave_large_replies_unread_hold_up_no_enqueue_and_are_dropped(supervisor):
    client = supervisor.serve(LARGE, workers=1).client
    large = client.enqueue("jobs.zeros", 15 * MIB)
    large.wait(TIMEOUT)
    with Crowd(supervisor) as crowd:
        for _ in range(8):
            crowd.connect(GetRun(large.id))
        assert client.enqueue("jobs.size", b"abc").result(TIMEOUT) == 3


def test_requests_that_are_sent_without_waiting_are_answered_in_order(host):
    requests = [enqueue_step(number) for number in range(1, 501)]
    with Crowd(host.start("jobs", "--paused", workers=1)) as crowd:
        peer = crowd.connect(*requests)
        assert [receive(peer).answer_to(request) for request in requests] == list(range(1, 501))


def test_a_client_that_sends_more_while_it_waits_is_not_read(running):
    run = running.client.enqueue("jobs.gated")
    with Crowd(running) as crowd:
        peer = crowd.connect(GetRun(run.id, wait=60))
        assert stuff(peer, framed(GetRun(run.id, wait=60)) * 200_000, timeout=0.2) < 2 * MIB


def test_the_requests_of_clients_that_leave_during_a_blocked_turn_are_dropped(host, postgres_url):
    host.start("jobs", "--store", postgres_url, workers=1)
    with Crowd(host) as crowd:
        with blocked_statement(host, postgres_url):
            wait_until(host.client.health)
            before = descriptors(host)
            for number in range(1, 50):
                crowd.connect(enqueue_step(number)).close()
            patient = crowd.connect(enqueue_step(50))
            receive(crowd.connect(GetStatus()))
            wait_until(lambda: descriptors(host) <= before + 2)
        host.client.get(receive(patient).answer_to(enqueue_step(50))).wait(TIMEOUT)
    assert steps(host) == [50]


def test_concurrent_enqueues_share_a_commit_and_a_crowd_goes_on_in_the_next(host, postgres_url):
    host.start("jobs", "--store", postgres_url, "--paused", workers=0)
    with Crowd(host) as crowd:
        with blocked_statement(host, postgres_url):
            peers = [crowd.connect(enqueue_step(number)) for number in range(264)]
            receive(crowd.connect(GetStatus()))
        assert len({receive(peer).answer_to(enqueue_step(0)) for peer in peers}) == 264
    with psycopg.connect(postgres_url) as database:
        commits = database.execute(f"SELECT count(*) FROM {SCHEMA}.runs GROUP BY xmin::text ORDER BY min(id)")
        assert commits.fetchall() == [(100,), (100,), (64,)]
