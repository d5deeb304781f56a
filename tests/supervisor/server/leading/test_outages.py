"""What needs no store goes on while the store does not answer."""

import os
import signal
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import psutil
import psycopg
import pytest

from sched_jobs import Client, Unreachable
from sched_protocol.inbox.postgres import CHANNEL
from sched_protocol.requests import ChangeRuns, Selector
from tests.harness import TIMEOUT, is_alive, wait_until
from tests.supervisor.server.leading.outages import Proxy, blocked_statement, locked_file
from tests.supervisor.server.steps import endings, open_gate, started

LONG_LEASE = "--lease", "1h"


@pytest.fixture
def meanwhile():
    with ThreadPoolExecutor() as threads:
        yield threads.submit


@pytest.fixture
def proxy(postgres_server):
    with closing(Proxy(postgres_server.port)) as proxy:
        yield proxy


@pytest.fixture
def proxied_url(postgres_server, postgres_url, proxy):
    return postgres_url.replace(f":{postgres_server.port}/", f":{proxy.port}/")


@pytest.fixture
def leader(host, postgres_url):
    return host.start("jobs", "--store", postgres_url, *LONG_LEASE, workers=1)


@pytest.fixture(params=["a blocked statement", "a hanging reconnect", "a locked file"])
def outage(request, host):
    """Starts the host on a store that can fail in this way."""
    fixture = request.getfixturevalue
    if request.param == "a locked file":
        return partial(locked_file, host.start("jobs", workers=1))
    if request.param == "a blocked statement":
        return partial(blocked_statement, fixture("leader"), fixture("postgres_url"))
    host.start("jobs", "--store", fixture("proxied_url"), *LONG_LEASE, workers=1)
    return partial(fixture("proxy").silence, cut=True)


def test_a_timeout_kills_a_run_and_its_worker_is_replaced_in_the_middle_of_a_turn(leader, postgres_url):
    run = leader.client.using(timeout="1s").enqueue("jobs.stubborn")
    worker = started(leader)
    with blocked_statement(leader, postgres_url) as is_still_blocked:
        wait_until(lambda: not is_alive(worker) and len(leader.lines("boots")) == 2)
        assert is_still_blocked()
    assert run.wait(TIMEOUT).state == "failed"
    assert endings(run) == ["timed_out"]


def test_a_cancel_stops_its_run_at_once_and_is_acknowledged_afterwards(host, outage, meanwhile):
    run = host.client.enqueue("jobs.stubborn")
    worker = started(host)
    with outage():
        cancelled = meanwhile(run.cancel)
        wait_until(lambda: not is_alive(worker) and len(host.lines("boots")) == 2)
        assert not cancelled.done()
    assert cancelled.result() is True
    assert run.wait(TIMEOUT).state == "cancelled"
    assert endings(run) == ["cancelled"]


@pytest.mark.parametrize("where", [{"job": "jobs.stubborn"}, {"limit_key": "tenant"}], ids=str)
def test_a_cancel_that_stopped_a_run_never_says_that_it_had_no_effect(running, where):
    other = running.client.enqueue("jobs.gated")
    run = running.client.using(limit_key="tenant").enqueue("jobs.stubborn")
    started(running, 2)
    with locked_file(running):
        with pytest.raises(Unreachable, match="may have taken effect"):
            Client(str(running.state), timeout=3).cancel(**where)
        wait_until(lambda: len(running.lines("boots")) == 3)
    assert run.wait(TIMEOUT).state == "cancelled"
    open_gate(running)
    assert other.wait(TIMEOUT).attempts == 1


@pytest.mark.parametrize("where", [{"search": "x"}, {"error_group": "x"}, {"waiting": "ready"}], ids=str)
def test_a_cancel_by_a_filter_that_only_the_store_can_test_stops_nothing_meanwhile(running, where, meanwhile):
    run = running.client.enqueue("jobs.gated")
    other = running.client.enqueue("jobs.stubborn")
    started(running, 2)
    with locked_file(running):
        cancelled = meanwhile(running.client.request, ChangeRuns("cancel", Selector(**where)))
        with pytest.raises(Unreachable):
            Client(str(running.state), timeout=3).cancel(other.id)
        wait_until(lambda: len(running.lines("boots")) == 3)
    assert cancelled.result().count == 0
    open_gate(running)
    assert (run.wait(TIMEOUT).state, run.status().attempts) == ("succeeded", 1)


def test_health_fails_with_the_cause_and_a_stop_is_carried_out(host, outage):
    with outage():
        wait_until(host.client.health)
        health = host.sched("health", check=False)
        assert health.returncode == 1
        assert any(cause in health.stdout for cause in ("not answered", "connect", "locked by another"))
        assert "Stopped the supervisor" in host.sched("stop").stdout
        assert host.wait_for_exit() == 0


def test_a_run_that_ends_during_a_stop_without_the_store_is_not_repeated(leader, postgres_url):
    run = leader.client.enqueue("jobs.gated")
    started(leader)
    with blocked_statement(leader, postgres_url):
        leader.process.terminate()
        leader.wait_for_log("Stopping")
        open_gate(leader)
        assert leader.wait_for_exit() == 0
        assert "The store has not answered" in leader.log
    leader.restart()
    assert run.wait(TIMEOUT).state == "succeeded"
    assert len(leader.lines("started")) == 1


def test_a_standby_goes_on_while_its_try_for_the_lead_hangs(leader, new_supervisor, proxied_url, proxy):
    standby = new_supervisor()
    standby.write("jobs.py", (leader.folder / "jobs.py").read_text())
    standby.start("jobs", "--store", proxied_url, "--listen", "tcp://127.0.0.1:0", workers=1, wait=False)
    (worker,) = wait_until(lambda: standby.lines("boots"))
    assert standby.client.health() == []
    with proxy.silence():
        os.kill(int(worker), signal.SIGKILL)
        wait_until(lambda: len(standby.lines("boots")) == 2)
        assert wait_until(standby.client.health)[0].kind == "store"
        assert standby.stop() == 0


def test_the_watchdog_is_fed_while_a_statement_waits(host, postgres_url):
    with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{short}/notify")
        manager.settimeout(TIMEOUT)
        env = {"NOTIFY_SOCKET": f"{short}/notify", "WATCHDOG_USEC": "60000"}
        with blocked_statement(
            host.start("jobs", "--store", postgres_url, env=env), postgres_url
        ) as is_blocked:
            manager.setblocking(False)
            with pytest.raises(BlockingIOError):
                list(iter(partial(manager.recv, 100), None))
            manager.settimeout(TIMEOUT)
            assert [manager.recv(100) for _ in range(3)][-1] == b"WATCHDOG=1"
            assert is_blocked()


def test_an_inbox_notification_while_a_statement_waits_does_not_make_the_reactor_spin(leader, postgres_url):
    def spent():
        return sum(psutil.Process(leader.pid).cpu_times()[:2])

    with blocked_statement(leader, postgres_url), psycopg.connect(postgres_url, autocommit=True) as other:
        other.execute(f"NOTIFY {CHANNEL}")
        before, began = spent(), time.monotonic()
        wait_until(lambda: leader.client.health())
        assert spent() - before < 0.05 + (time.monotonic() - began) / 4
