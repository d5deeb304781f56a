import asyncio
import select
import sqlite3
from contextlib import closing

import psycopg
import pytest
from psycopg.rows import dict_row

from sched_jobs.client import transactional
from sched_protocol.errors import InvalidRequest
from sched_protocol.requests import Declared, Enqueue, Options
from sched_supervisor.store import StoreError


@pytest.fixture
def url(postgres_url):
    return postgres_url


@pytest.fixture
def connection(url):
    with closing(psycopg.connect(url, row_factory=dict_row, cursor_factory=psycopg.RawCursor)) as connection:
        yield connection


def request(call=b"call"):
    return Enqueue("mail", [call], Declared(), Options(priority=3))


def is_notified(store, seconds=30):
    return bool(select.select([store.inbox_fd], [], [], seconds)[0])


def take(store):
    assert is_notified(store)
    return [request for _, request in store.take_inbox()]


def test_a_request_arrives_only_if_its_transaction_commits(store, connection):
    transactional.put(connection, request(b"dropped"))
    connection.rollback()
    transactional.put(connection, request(b"kept"))
    assert not is_notified(store, 0)
    assert store.take_inbox() == []
    connection.commit()
    assert take(store) == [request(b"kept")]
    store.commit()
    assert not is_notified(store, 0)
    assert store.take_inbox() == []


def test_a_request_waits_for_the_first_supervisor_with_a_warning(connection, opener, url, caplog):
    transactional.put(connection, request())
    connection.commit()
    assert "No supervisor has used the database" in caplog.text
    assert take(opener(url)) == [request()]


def test_an_async_connection_works_alike(opener, url):
    async def enqueue():
        async with await psycopg.AsyncConnection.connect(url) as connection:
            await transactional.aput(connection, request())

    asyncio.run(enqueue())
    assert take(opener(url)) == [request()]


def test_a_void_turn_leaves_the_request_and_notifies_again(store, connection):
    transactional.put(connection, request())
    connection.commit()
    assert take(store) == [request()]
    store.reload()
    assert take(store) == [request()]


def test_a_backlog_comes_in_order_and_in_bounded_chunks(store, connection):
    requests = [request(b"%d" % number) for number in range(250)] + [request(bytes(2**20))] * 2
    for each in requests:
        transactional.put(connection, each)
    connection.commit()
    chunks = []
    for _ in range(3):
        chunks.append(take(store))
        store.commit()
    assert chunks == [requests[:200], requests[200:251], requests[251:]]


def test_an_unreadable_request_is_kept_and_blocks_no_other(store, connection, caplog):
    connection.execute("INSERT INTO sched.inbox VALUES ('', 'rubbish')")
    transactional.put(connection, request())
    connection.commit()
    assert take(store) == [request()]
    store.commit()
    assert "cannot be read" in caplog.text
    assert "not valid" in connection.execute("SELECT refusal FROM sched.inbox").fetchone()["refusal"]


def test_the_same_descriptor_is_notified_after_a_database_restart(store, postgres_server, url):
    descriptor = store.inbox_fd
    postgres_server.restart()
    with pytest.raises(StoreError, match="Lost the connection"):  # noqa: PT012
        while True:  # the server's on_exit may come before the end of the stream
            take(store)
    assert not is_notified(store, 0)
    store.reload()
    with psycopg.connect(url) as connection:
        transactional.put(connection, request())
    assert (take(store), store.inbox_fd) == ([request()], descriptor)


def test_mistakes_are_refused_before_the_transaction_is_touched(connection):
    with (
        closing(sqlite3.connect(":memory:")) as other,
        pytest.raises(TypeError, match=r"sqlite3\.Connection"),
    ):
        transactional.put(other, request())
    with pytest.raises(InvalidRequest, match="not valid"):
        transactional.put(connection, Enqueue("", [b""], Declared()))
    assert connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
