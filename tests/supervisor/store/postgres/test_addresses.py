"""What a supervisor says of a PostgreSQL URL that it cannot use."""

import socket

import pytest

from sched_supervisor.store import StoreError
from sched_supervisor.store.postgres.address import Address
from tests.postgres import PASSWORD


@pytest.fixture
def down():
    """A host that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def up(postgres_server):
    return f"127.0.0.1:{postgres_server.port}"


def url_of(*hosts, database="postgres"):
    return f"postgresql://tester:{PASSWORD}@{','.join(hosts)}/{database}"


def failure_of(url):
    with pytest.raises(StoreError) as failure:
        Address(url).connect()
    assert PASSWORD not in str(failure.value)
    assert failure.value.__cause__ is None
    return failure.value


def test_a_wrong_database_is_the_cause_whichever_host_is_down(up, down):
    for hosts in ((up, down), (down, up)):
        failure = failure_of(url_of(*hosts, database="absent"))
        assert 'database "absent" does not exist' in str(failure)
        assert not failure.transient


def test_a_host_that_is_down_is_passed_over(up, down, postgres_server):
    with Address(url_of(down, up)).connect() as connection:
        assert connection.info.port == postgres_server.port


def test_while_no_host_takes_writes_each_ones_cause_is_given(up, down):
    failure = failure_of(url_of(up, down) + "?options=-cdefault_transaction_read_only%3Don")
    assert "read-only" in str(failure)
    assert "Connection refused" in str(failure)
    assert failure.transient


def test_a_word_in_a_hosts_name_does_not_make_an_outage_lasting(tmp_path):
    failure = failure_of(f"postgresql:///postgres?host=/{tmp_path.name}/certificates")
    assert "certificates" in str(failure).rpartition("/postgres: ")[2]
    assert failure.transient


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("pgbouncer=true", "'pgbouncer', which libpq does not know"),
        ("ssl=true&sslmode=prefer&schema=public", "'schema', which libpq does not know"),
        ("sslmode=sometimes", "invalid sslmode value"),
        ("connect_timeout=soon", "bad value for connect_timeout"),
        ("port=1,2", "could not match 2 port numbers"),
    ],
)
def test_a_wrong_parameter_is_named(up, query, cause):
    failure = failure_of(f"{url_of(up)}?{query}")
    assert cause in str(failure)
    assert not failure.transient


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://tester:a/b?hunter2=c@{}/postgres",
        "postgresql://tester:a@b?hunter2=c@{}/postgres",
        "postgresql://tester@{}/postgres?password=a&hunter2=b",
        "postgresql://tester@{}/postgres?sslpassword=a&hunter2",
    ],
)
def test_a_chunk_of_a_password_is_not_named_as_a_parameter(up, url):
    message = str(failure_of(url.format(up)))
    assert "cannot be read" in message
    assert "hunter2" not in message
