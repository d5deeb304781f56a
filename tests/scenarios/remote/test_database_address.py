"""Clients whose only way to the leader is the store's database."""

import asyncio
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

import psycopg
import pytest

from sched_jobs import AsyncClient, Client, Forbidden, SchedError, Unreachable
from sched_jobs.net.io import in_thread
from sched_jobs.net.links import link_to
from sched_jobs.net.retry import NoReply
from sched_protocol.requests import ChangeRuns, GetRun, Selector
from sched_protocol.wire import decode_reply, encode_request, new_request_id
from sched_supervisor.store import StoreError, open_store
from tests.harness import TIMEOUT, program, wait_until
from tests.pgbouncer import running_pgbouncer
from tests.postgres import PASSWORD

CONNECTIONS = """SELECT count(*) FROM pg_stat_activity
    WHERE application_name = 'sched-client' AND datname = current_database()"""


def sql(url, statement, *values):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None


def questions(url, where="true"):
    return sql(url, f"SELECT count(*) FROM sched.questions WHERE {where}")[0][0]


def wait_for_a_long_poll(url):
    wait_until(lambda: questions(url, "taker IS NOT NULL AND position('GetRun' IN request) > 0"))


@pytest.fixture
def leader(machine, store):
    return machine().start("jobs", *store, workers=1)


@pytest.fixture
def client(postgres_url):
    return Client(postgres_url, timeout=TIMEOUT)


@pytest.fixture
def empty_store(postgres_url):
    open_store(postgres_url, "").close()
    return postgres_url


def test_a_client_and_the_command_have_a_client_keys_rights(leader, client, postgres_url, traces):
    large = b"x" * 3_000_000
    assert client.enqueue("jobs.echo", large).result(TIMEOUT) == large
    run = client.enqueue("jobs.tick")
    traces.wait_for_attempt(1)
    assert run.cancel()
    wait_until(lambda: run.status().state == "cancelled")
    assert [each.job for each in client.runs()] == ["jobs.tick", "jobs.echo"]
    with pytest.raises(Forbidden):
        client.pause()

    assert leader.remotely("", "run", "jobs.echo", "7", "--wait", to=postgres_url).stdout == "7\n"
    assert leader.remotely("", "stop", to=postgres_url, check=False).returncode == 5
    assert questions(postgres_url) == 0


def test_threads_and_tasks_share_one_connection(leader, client, postgres_url):
    async def echo(value):
        run = await AsyncClient(postgres_url, timeout=TIMEOUT).enqueue("jobs.echo", value)
        return await run.result(TIMEOUT)

    async def crowd():
        return await asyncio.gather(*map(echo, range(150)))

    with ThreadPoolExecutor(20) as threads:
        results = threads.map(lambda value: client.enqueue("jobs.echo", value).result(TIMEOUT), range(40))
        assert asyncio.run(crowd()) == list(range(150))
        assert list(results) == list(range(40))
    assert sql(postgres_url, CONNECTIONS) == [(1,)]


def test_a_loop_goes_on_while_the_database_is_held_up(leader, postgres_url):
    async def main():
        with psycopg.connect(postgres_url) as blocker:
            blocker.execute("LOCK TABLE sched.questions")
            status = asyncio.ensure_future(AsyncClient(postgres_url, timeout=TIMEOUT).status())
            while sql(postgres_url, f"{CONNECTIONS} AND wait_event_type = 'Lock'") == [(0,)]:
                await asyncio.sleep(0.01)
            assert leader.client.enqueue("jobs.echo", 1).result(TIMEOUT) == 1  # So does the leader.
        return await status

    assert asyncio.run(main()).pid == leader.pid


def test_a_forked_child_leaves_its_parents_connection_alone(leader, postgres_url):
    leader.env["SCHED_ADDRESS"] = postgres_url
    printed = leader.python("""
        import os, sys, jobs
        jobs.echo.enqueue(0).result(60)
        if os.fork() == 0:
            print(jobs.echo.enqueue("child").result(60), flush=True)
            sys.exit()
        os.wait()
        print(jobs.echo.enqueue("parent").result(60))
    """)
    assert printed.split() == ["child", "parent"]


def test_it_works_through_a_pooler_in_transaction_mode(leader, postgres_url):
    with running_pgbouncer(postgres_url, pool_mode="transaction", default_pool_size=1) as pooled:
        # Each URL has a connection of its own, and they all share one server process.
        clients = [Client(f"{pooled}?application_name=web{number}", timeout=TIMEOUT) for number in range(3)]
        with ThreadPoolExecutor(6) as threads:
            results = threads.map(lambda n: clients[n % 3].enqueue("jobs.echo", n).result(TIMEOUT), range(30))
            assert list(results) == list(range(30))
        assert sql(pooled, "SELECT name FROM pg_prepared_statements") == []
        assert sql(pooled, "SELECT pg_listening_channels()") == []


@pytest.mark.parametrize("crash", [False, True], ids=["restart", "crash"])
def test_a_wait_for_a_result_outlasts_the_database(
    leader, client, postgres_url, postgres_server, traces, crash
):
    run = client.enqueue("jobs.tick")
    traces.wait_for_attempt(1)
    with ThreadPoolExecutor() as threads:
        result = threads.submit(run.result, 90)
        wait_for_a_long_poll(postgres_url)
        postgres_server.restart(crash)
        traces.release()
        assert result.result() == leader.pid


def test_the_next_leader_answers_what_the_last_one_took(leader, client, machine, store, postgres_url, traces):
    standby = machine().stand_by(*store, workers=1)
    run = client.enqueue("jobs.tick")
    with ThreadPoolExecutor() as threads:
        result = threads.submit(run.result, 90)
        wait_for_a_long_poll(postgres_url)
        leader.kill()
        traces.release()
        assert result.result() in (leader.pid, standby.pid)
    assert client.status().pid == standby.pid


def test_the_time_that_a_poll_waited_for_a_leader_counts(leader, client, postgres_url):
    request = GetRun(client.enqueue("jobs.tick").id, wait=60)
    sql(
        postgres_url,
        "INSERT INTO sched.questions VALUES (%s, %s, now() - interval '1 min', now() + interval '1 h')",
        new_request_id(),
        encode_request(new_request_id(), request),
    )
    ((reply,),) = wait_until(
        lambda: sql(postgres_url, "SELECT reply FROM sched.questions WHERE reply IS NOT NULL"), timeout=50
    )
    assert not decode_reply(reply).answer_to(request).finished


def test_a_request_that_was_given_up_has_no_effect_later(leader, client, postgres_url):
    run = client.enqueue("jobs.tick").id
    leader.kill()
    with pytest.raises(Unreachable, match="none is leading this store"):
        Client(postgres_url, timeout=2).request(ChangeRuns("cancel", Selector(ids=(run,))))
    wait_until(lambda: questions(postgres_url) == 0)
    leader.restart()
    assert client.show(run).state != "cancelled"


def test_the_leader_removes_what_a_killed_client_has_left(leader, postgres_url):
    left = "INSERT INTO sched.questions (id, request, expires_at, reply) VALUES (%s, '', now(), %s)"
    for reply in None, b"never collected":
        sql(postgres_url, left, new_request_id(), reply)
    wait_until(lambda: questions(postgres_url) == 0)


def test_a_put_is_stored_once_and_names_the_store(empty_store):
    inbox = link_to(empty_store, "").inbox
    assert inbox.store() is None
    request_id = new_request_id()
    for _ in range(2):
        in_thread(inbox.put(request_id, b"request"))
    assert sql(empty_store, "SELECT token, request FROM sched.inbox") == [(request_id, b"request")]
    name = "SELECT current_database() || ' ' || to_regclass('sched.inbox')::oid"
    assert [(inbox.store(),)] == sql(empty_store, name)


def test_a_put_gives_up_at_its_deadline_and_says_that_it_may_land(empty_store):
    inbox = link_to(empty_store, "").inbox
    with psycopg.connect(empty_store) as blocker:
        blocker.execute("LOCK TABLE sched.inbox")
        waits = inbox.put(new_request_id(), b"request", monotonic() + 1)
        _, _, seconds = next(waits)
        assert seconds <= 1
        wait_until(lambda: sql(empty_store, f"{CONNECTIONS} AND wait_event_type = 'Lock'") == [(1,)])
        with pytest.raises(NoReply, match="did not reply") as raised:
            in_thread(waits)
    assert raised.value.sent


def test_a_question_keeps_its_place_while_puts_fail(empty_store):
    link = link_to(empty_store, "")
    sql(empty_store, "ALTER TABLE sched.inbox ADD CHECK (false)")
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(in_thread, link.exchange(b"question", monotonic() + TIMEOUT))
        wait_until(lambda: questions(empty_store))
        with pytest.raises(NoReply, match="violates check constraint"):
            in_thread(link.inbox.put(new_request_id(), b"request"))
        sql(empty_store, "UPDATE sched.questions SET reply = 'reply'")
        assert reply.result() == b"reply"


def test_a_database_that_has_never_held_a_store_is_named_and_left_empty(postgres_url):
    link = link_to(postgres_url, "")
    for waits in link.exchange(b"", monotonic() + TIMEOUT), link.inbox.put(new_request_id(), b""):
        with pytest.raises(NoReply, match="never held a store") as raised:
            in_thread(waits)
        assert not raised.value.sent
    assert sql(postgres_url, "SELECT to_regnamespace('sched')") == [(None,)]


def test_a_takeover_adds_the_table_to_an_older_store_that_is_published(empty_store, machine, store, client):
    sql(empty_store, "DROP TABLE sched.questions; CREATE PUBLICATION everything FOR ALL TABLES")
    with pytest.raises(NoReply, match="no supervisor of this release"):
        in_thread(link_to(empty_store, "").exchange(b"", monotonic() + TIMEOUT))
    machine().start("jobs", *store, workers=1)
    assert client.enqueue("jobs.echo", 1).result(TIMEOUT) == 1


def test_another_role_needs_only_the_documented_grants(leader, postgres_url):
    role = f"web_{uuid.uuid4().hex}"
    sql(postgres_url, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    sql(postgres_url, f"ALTER ROLE {role} SET default_transaction_isolation = serializable")
    url = postgres_url.replace("tester", role)
    client = Client(url, timeout=TIMEOUT)
    with pytest.raises(Forbidden, match="needs USAGE on the schema sched"):
        client.status()

    sql(postgres_url, f"GRANT USAGE ON SCHEMA sched TO {role}; GRANT INSERT ON sched.inbox TO {role}")
    in_thread(link_to(url, "").inbox.put(new_request_id(), b"request"))
    with pytest.raises(Forbidden, match="permission denied for table questions"):
        client.status()

    sql(postgres_url, f"GRANT SELECT, INSERT, DELETE ON sched.questions TO {role}")
    assert client.enqueue("jobs.echo", 1).result(TIMEOUT) == 1


@pytest.mark.parametrize(
    "form",
    [
        "postgres://{}",
        "postgresql+psycopg://{}",
        "postgresql+psycopg2://{}?sslmode=disable",
        "postgresql+asyncpg://{}?ssl=disable&prepared_statement_cache_size=0",
    ],
)
def test_a_url_is_taken_as_other_libraries_write_it(empty_store, form):
    link = link_to(form.format(empty_store.partition("://")[2]), "")
    in_thread(link.inbox.put(new_request_id(), b"request"))
    assert link.address == empty_store.replace(f":{PASSWORD}", "")


@pytest.mark.parametrize(
    ("spoil", "error", "cause"),
    [
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}-not"), Forbidden, "password authentication failed"),
        (lambda url: f"{url}_absent", NoReply, "does not exist"),
        (lambda url: url.replace(PASSWORD, f"a@{PASSWORD}"), ValueError, "%40 for @"),
    ],
)
def test_a_wrong_url_is_reported_without_its_password(postgres_url, spoil, error, cause):
    with pytest.raises(error, match=cause) as raised:
        in_thread(link_to(spoil(postgres_url), "").exchange(b"", monotonic() + TIMEOUT))
    assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize(
    "address",
    [
        "postgresql:/shop:hunter2@/app",
        "postgresql+asyncpg:shop:hunter2@/app",
        "dbname=app password=hunter2",
        "jdbc:postgresql:///app?password=hunter2",
        '"postgresql:///app?password=hunter2"',
    ],
)
def test_a_miswritten_url_is_not_taken_for_a_path_which_errors_would_repeat(address, tmp_path):
    advice = "Name a PostgreSQL store by a URL: postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
    with pytest.raises(ValueError, match=f"^{advice}$"):
        link_to(address, str(tmp_path))
    with pytest.raises(StoreError, match=f"^{advice}$"):
        open_store(address, str(tmp_path))


@pytest.mark.parametrize(
    ("command", "address"),
    [
        (("sched", "status"), "dbname=app password=hunter2"),
        (("sched-worker",), "postgres:///?password=hunter2"),
    ],
)
def test_a_command_that_cannot_use_an_address_keeps_its_password(machine, command, address):
    host = machine()
    host.env["SCHED_ADDRESS"] = address
    refused = host.run(program(command[0]), *command[1:], check=False)
    assert refused.returncode == 2
    assert "hunter2" not in refused.stderr


def test_without_psycopg_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(SchedError, match=r"psycopg\[binary\]"):
        link_to("postgresql:///app", "")


def test_an_enqueue_needs_no_supervisor(empty_store, client, machine, store):
    first = client.enqueue("jobs.echo", 1)
    second = client.using(after=first).enqueue("jobs.echo", 2)
    machine().start("jobs", *store, workers=1)
    assert second.result(TIMEOUT) == 2
    assert first.id < second.id
