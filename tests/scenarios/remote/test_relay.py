"""Clients on a standby's machine, which know nothing but its state folder."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psycopg
import pytest

from sched_jobs import Client, Unreachable
from sched_protocol.inbox.postgres import STORE_NAME
from sched_protocol.locations import INBOX, INBOX_STORE, OWNER_SOCKET
from sched_protocol.requests import Declared, Enqueue, FindRequest, Options
from sched_protocol.wire import encode_request, new_request_id
from tests.harness import TIMEOUT, wait_until
from tests.scenarios.remote.cluster import free_port

WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted AND mode = 'RowExclusiveLock'"


@pytest.fixture
def leader(machine, store):
    return machine().start("jobs", *store, workers=1)


@pytest.fixture
def standby(leader, machine, store):
    standby = machine().stand_by(*store, workers=1)
    wait_until(lambda: standby.lines(f".sched/{INBOX_STORE}"))
    return standby


def left_in_folder(host):
    with closing(sqlite3.connect(host.state / INBOX, timeout=TIMEOUT)) as inbox:
        return inbox.execute("SELECT count(*) FROM inbox").fetchone()[0]


def value_of(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


def test_runs_are_enqueued_read_and_cancelled_as_on_the_leaders_machine(
    leader, standby, traces, postgres_url, caplog
):
    client = standby.client
    assert client.enqueue("jobs.where").result(TIMEOUT) == leader.pid
    run = client.enqueue("jobs.tick")
    traces.wait_for_attempt(1)
    assert leader.client.show(run.id).job == "jobs.tick"
    assert run.cancel()
    assert run.wait(TIMEOUT).state == "cancelled"
    assert standby.sched("run", "jobs.echo", "7", "--wait").stdout == "7\n"
    assert [each["job"] for each in standby.json("runs")] == ["jobs.echo", "jobs.tick", "jobs.where"]
    assert not caplog.records

    assert client.status().pid == standby.pid
    with pytest.raises(Unreachable, match="administer on the leader's machine"):
        Client(str(standby.state), timeout=1).pause()
    with pytest.raises(Unreachable, match="standing by"):
        Client(str(standby.state), timeout=1).meters()
    assert (standby.state / INBOX_STORE).read_text() == value_of(postgres_url, f"SELECT {STORE_NAME}")


def test_what_is_enqueued_while_the_database_is_down_follows_in_order(leader, standby, postgres_server):
    postgres_server.stop(crash=True)
    for value in range(250):
        last = standby.client.enqueue("jobs.echo", value)
    standby.wait_for_log("waits in the state folder")
    assert left_in_folder(standby) == 250

    postgres_server.start()
    assert last.result(TIMEOUT) == 249
    ids = sorted(run.id for run in standby.client.runs(limit=None))
    assert [standby.client.get(each).result(TIMEOUT) for each in ids] == list(range(250))
    assert left_in_folder(standby) == 0


def test_a_standby_that_was_killed_in_mid_forward_repeats_no_run(leader, standby, postgres_url):
    with closing(sqlite3.connect(standby.state / INBOX, timeout=TIMEOUT)) as folder:
        with psycopg.connect(postgres_url) as blocker:
            blocker.execute("LOCK TABLE sched.inbox IN SHARE MODE")
            run = standby.client.enqueue("jobs.echo", 1)
            wait_until(lambda: value_of(postgres_url, WAITING))
            folder.execute("BEGIN EXCLUSIVE")  # The row will be committed, and cannot be removed.
        wait_until(leader.client.runs)
        standby.kill()
    assert left_in_folder(standby) == 1

    standby.restart(wait=False)
    assert run.result(TIMEOUT) == 1
    wait_until(lambda: left_in_folder(standby) == 0)
    assert standby.client.enqueue("jobs.echo", 2).result(TIMEOUT) == 2
    assert len(leader.client.runs()) == 2


def test_a_standby_that_stops_leaves_nothing_in_its_folder(leader, standby, postgres_url):
    with psycopg.connect(postgres_url) as blocker:
        blocker.execute("LOCK TABLE sched.inbox IN SHARE MODE")
        standby.client.enqueue("jobs.echo", 1)
        wait_until(lambda: value_of(postgres_url, WAITING))
        standby.client.enqueue("jobs.echo", 2)
        standby.process.terminate()
        wait_until(lambda: not (standby.state / OWNER_SOCKET).exists())
    assert standby.wait_for_exit() == 0
    assert left_in_folder(standby) == 0
    wait_until(lambda: len(leader.client.runs()) == 2)


def test_clients_go_on_through_the_standbys_takeover(leader, standby, traces, postgres_url):
    run = standby.client.enqueue("jobs.tick")
    traces.wait_for_attempt(1)
    polls = "SELECT count(*) FROM sched.questions WHERE position('GetRun' IN request) > 0"
    with ThreadPoolExecutor() as threads:
        result = threads.submit(run.result, 90)
        wait_until(lambda: value_of(postgres_url, polls))
        leader.kill()
        later = [standby.client.enqueue("jobs.echo", value) for value in range(50)]
        traces.wait_for_attempt(2)
        traces.release()
        assert result.result() == standby.pid
    assert [each.result(TIMEOUT) for each in later] == list(range(50))
    assert len(standby.client.runs(limit=None)) == 51


def test_a_run_is_not_called_unknown_while_its_row_cannot_be_forwarded(leader, standby):
    client = Client(str(standby.state), timeout=2)
    with closing(sqlite3.connect(standby.state / INBOX, timeout=TIMEOUT)) as folder:
        request_id = new_request_id()
        message = encode_request(
            request_id, Enqueue("jobs.echo", [b"\x92\x90\x80"], Declared(), Options(unique="k"))
        )
        folder.execute("INSERT INTO inbox (token, request) VALUES (?, ?)", (request_id, message))
        folder.execute("PRAGMA locking_mode = EXCLUSIVE")  # The file stays busy after the commit.
        folder.commit()
        with pytest.raises(Unreachable):
            client.request(FindRequest(request_id))
        with pytest.raises(Unreachable):
            client.find("jobs.echo", "k")
    first, _ = standby.client.request(FindRequest(request_id))
    assert leader.client.show(first).job == "jobs.echo"
    assert standby.client.find("jobs.echo", "k").id == first


def test_the_dashboard_gives_no_totals_on_a_standby(leader, machine, store):
    port = free_port()
    standby = machine()
    standby.env["SCHED_WEB_TOKEN"] = "t" * 32
    standby.stand_by(*store, "--web", port)
    for path in "", "metrics":
        headers = {"Authorization": f"Bearer {'t' * 32}"}
        response = httpx.get(
            f"http://127.0.0.1:{port}/{path}", headers=headers, timeout=TIMEOUT, trust_env=False
        )
        assert response.status_code == 503
        assert "standing by" in response.text
