"""A store behind PgBouncer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import cycle
from threading import Event

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from sched_supervisor.store import StoreError
from sched_supervisor.store.postgres.address import Address
from sched_supervisor.store.postgres.inbox import InboxTable
from sched_supervisor.store.postgres.keys import StandbyKeyReader
from sched_supervisor.store.postgres.pooler import is_shared
from sched_supervisor.store.postgres.session import open_session
from tests.harness import TIMEOUT, wait_until
from tests.pgbouncer import running_pgbouncer
from tests.postgres import PASSWORD

JOBS = """
from sched_jobs import job

@job
def double(number):
    return 2 * number
"""
REFUSAL = "pooler in transaction or statement mode"
TRACES = """
    SELECT pg_backend_pid()::text
    UNION ALL SELECT name || '=' || setting FROM pg_settings
        WHERE source = 'session' AND name <> 'application_name'
    UNION ALL SELECT statement FROM pg_prepared_statements
    UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT nspname FROM pg_namespace WHERE nspname = 'sched'
"""


@pytest.fixture
def pooler(postgres_url):
    with ExitStack() as running:
        yield lambda **settings: running.enter_context(running_pgbouncer(postgres_url, **settings))


@pytest.fixture
def unhurried(monkeypatch):
    """Every comparison is made, however loaded the machine is."""
    monkeypatch.setattr("sched_supervisor.store.postgres.pooler._SECONDS", TIMEOUT)


def application(url):
    return psycopg.connect(url, autocommit=True, prepare_threshold=None)


def traces(url):
    """What an application would find on the pool's server connection."""
    with application(url) as connection:
        return connection.execute(TRACES).fetchall()


def fill(url, size):
    """Leave this many idle server connections in a pool in transaction mode."""
    with ExitStack() as clients:
        for _ in range(size):
            clients.enter_context(application(url)).execute("BEGIN")


def assert_refused(connect):
    with pytest.raises(StoreError, match=REFUSAL) as refusal:
        connect()
    assert not refusal.value.transient
    assert PASSWORD not in str(refusal.value)


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_no_kind_of_connection_leaves_a_trace_on_a_shared_one(pooler, mode):
    url = pooler(pool_mode=mode, default_pool_size=1)
    before = traces(url)
    assert_refused(lambda: open_session(Address(url)))
    with closing(InboxTable(None, Address(url))) as listener, closing(StandbyKeyReader(url)) as key_reader:
        assert_refused(listener.listen)
        assert_refused(key_reader.keyring)
    assert traces(url) == before


def test_a_supervisor_and_a_migration_end_with_the_cause_and_spare_the_application(pooler, supervisor):
    url = pooler(pool_mode="transaction")
    before = traces(url)
    assert supervisor.serve(JOBS).stop() == 0
    migration = supervisor.sched("migrate", url, check=False)
    assert migration.returncode != 0
    assert REFUSAL in " ".join(migration.stderr.split())
    assert supervisor.start("jobs", "--store", url, wait=False).wait_for_exit() != 0
    assert REFUSAL in " ".join(supervisor.log.split())
    assert traces(url) == before


def test_a_standby_is_refused_too(pooler, postgres_url, new_supervisor):
    new_supervisor().serve(JOBS, "--store", postgres_url)
    standby = new_supervisor().serve(JOBS, "--store", pooler(pool_mode="transaction"), wait=False)
    assert standby.wait_for_exit() != 0
    assert REFUSAL in " ".join(standby.log.split())


@pytest.mark.parametrize("round_robin", [0, 1])
@pytest.mark.parametrize("idle", [0, 1, 2, 3])
def test_transaction_mode_is_found_whichever_server_connection_is_lent_next(pooler, idle, round_robin):
    url = pooler(pool_mode="transaction", server_round_robin=round_robin)
    fill(url, idle)
    assert_refused(Address(url).connect)


@pytest.mark.usefixtures("unhurried")
def test_transaction_mode_is_found_in_a_busy_pool(pooler):
    url, done = pooler(pool_mode="transaction", default_pool_size=3), Event()

    def work():
        with application(url) as connection:
            while not done.is_set():
                connection.execute("SELECT pg_sleep(random() / 500)")

    with ThreadPoolExecutor() as threads:
        clients = [threads.submit(work) for _ in range(3)]
        try:
            for _ in range(50):
                assert_refused(Address(url).connect)
        finally:
            done.set()
    assert [client.result() for client in clients] == [None] * 3


@pytest.mark.usefixtures("unhurried")
def test_transaction_mode_is_found_when_connections_are_spread_over_several_poolers(pooler):
    urls = cycle([pooler(pool_mode="transaction") for _ in range(3)])
    with application(next(urls)) as ours:
        assert is_shared(ours, lambda: application(next(urls)), TIMEOUT)


@pytest.mark.parametrize("size", [2, 20], ids=["with none to spare", "with room"])
def test_a_supervisor_works_through_a_pool_in_session_mode(pooler, supervisor, size):
    url = pooler(pool_mode="session", default_pool_size=size)
    client = supervisor.serve(JOBS, "--store", url).client
    assert client.enqueue("jobs.double", 2).result(TIMEOUT) == 4


def test_a_standby_takes_over_through_a_pool_in_session_mode(pooler, new_supervisor):
    url = pooler(pool_mode="session")
    leader = new_supervisor().serve(JOBS, "--store", url)
    standby = new_supervisor().serve(JOBS, "--store", url, wait=False)
    standby.wait_for_log("Standing by")
    leader.kill()
    wait_until(lambda: standby.client.status().ready)
    assert standby.client.enqueue("jobs.double", 3).result(TIMEOUT) == 6


def test_an_application_may_enqueue_through_a_pool_in_transaction_mode(pooler, postgres_url, supervisor):
    supervisor.serve(JOBS, "--store", postgres_url).python(f"""
        import jobs, psycopg
        with psycopg.connect({pooler(pool_mode="transaction")!r}, prepare_threshold=None) as connection:
            jobs.double.using(connection=connection).enqueue(4)
    """)
    assert wait_until(lambda: supervisor.client.runs(job="jobs.double", state="succeeded"))


def test_a_database_that_the_pooler_lacks_is_a_lasting_error(pooler):
    url = pooler(pool_mode="session")
    with pytest.raises(StoreError, match="no such database") as failure:
        Address(url.replace(conninfo_to_dict(url)["dbname"], "absent")).connect()
    assert not failure.value.transient
