"""Settings that only some PostgreSQL servers have."""

from contextlib import closing

import pytest

from sched_supervisor.store.postgres.address import Address
from sched_supervisor.store.postgres.session import open_session

CHECK = "client_connection_check_interval"


def in_force(url):
    with closing(open_session(Address(url))) as session:
        (row,) = session.run("SELECT current_setting($1), current_setting('search_path')", CHECK)
    return row


def test_a_server_that_can_check_for_lost_clients_does(postgres_url):
    assert in_force(postgres_url) == ("1s", "sched")


# Linux takes any interval but a negative one, which it refuses with the code that Windows has for all.
@pytest.mark.parametrize("settings", [{CHECK: "-1"}, {"from_a_later_version": 0}], ids=["refused", "unknown"])
def test_a_setting_that_the_server_lacks_does_not_stop_a_start(postgres_url, monkeypatch, settings):
    monkeypatch.setattr("sched_supervisor.store.postgres.session._WHERE_SUPPORTED", settings)
    assert in_force(postgres_url) == ("0", "sched")
