"""What is held back for a commit follows the data, however the transaction ends."""

import textwrap

import pytest

from tests.jobs.django.test_database import databases

_PRELUDE = """
from contextlib import suppress
from django.db import DatabaseError, connection, connections
from sched_jobs.client.django_transactions import after_commit, in_transaction

sent = []

def order(item, only=None):
    Order.objects.create(item=item)
    after_commit(lambda: sent.append(item), only)

def settled(*items):
    assert sent == [*items] == [each.item for each in Order.objects.order_by("pk")], sent
    Order.objects.all().delete()
    transaction.commit()
    sent.clear()
"""


@pytest.fixture(params=["sqlite", "postgres"])
def check(request, unopened_site):
    env = (
        {"DATABASES": databases(request.getfixturevalue("postgres_url"))}
        if request.param == "postgres"
        else {}
    )
    site = unopened_site.install(**env)
    return lambda source: site.check(_PRELUDE + textwrap.dedent(source))


def test_in_a_manual_transaction_an_action_shares_the_fate_of_the_data(check):
    check("""
        transaction.set_autocommit(False)
        assert in_transaction()
        order("kept")
        assert not sent
        transaction.commit()
        settled("kept")

        order("rolled back")
        transaction.rollback()
        transaction.commit()
        settled()

        early = transaction.savepoint()
        order("after an early savepoint")
        transaction.savepoint_rollback(early)
        order("first")
        late = transaction.savepoint()
        for _ in range(2):
            order("after a savepoint")
            transaction.savepoint_rollback(late)
        with transaction.atomic():
            order("second")
            with suppress(KeyError), transaction.atomic():
                order("in a block that fails")
                raise KeyError
            with raises(transaction.TransactionManagementError):
                transaction.rollback()
        assert not sent
        transaction.commit()
        if late:
            settled("first", "second")
        else:  # Django makes no such savepoints on SQLite.
            settled("after an early savepoint", "first", *["after a savepoint"] * 2, "second")

        order("closed")
        connection.close()
        assert not in_transaction()
        settled()

        transaction.set_autocommit(False)
        after_commit(lambda: sent.append("after the last commit"))
        transaction.set_autocommit(True)
        assert sent == ["after the last commit"]
    """)


def test_inside_atomic_an_action_shares_the_fate_of_the_data(check):
    check("""
        with raises(IndexError), transaction.atomic():
            order("before")
            transaction.on_commit(lambda: 1 / 0)
            order("after a callback that raises")
            after_commit(lambda: [][0])
            order("after an action that raises")
        settled("before", "after a callback that raises", "after an action that raises")

        def roll_back_another():
            with transaction.atomic():
                order("rolled back in a callback")
                transaction.set_rollback(True)
            assert not sent

        with transaction.atomic():
            transaction.on_commit(roll_back_another)
            order("kept")
            savepoint = transaction.savepoint()
            order("after a savepoint")
            transaction.savepoint_rollback(savepoint)
        settled("kept")

        with transaction.atomic():
            order("closed")
            connection.close()
            after_commit(lambda: sent.append("after the close"))
        settled()

        for manual in False, True:
            transaction.set_autocommit(not manual)
            with transaction.atomic(savepoint=False):
                order("before a failed statement")
                with suppress(DatabaseError):
                    connection.cursor().execute("SELECT nonsense")
            transaction.commit()
            settled(*["before a failed statement"] * (connection.vendor == "sqlite"))
    """)


def test_an_action_can_wait_for_one_connection_alone(unopened_site):
    unopened_site.install().check(
        _PRELUDE
        + textwrap.dedent("""
            with transaction.atomic("other"):
                assert in_transaction(connections["other"]) and not in_transaction(connection)
                with transaction.atomic():
                    order("kept", only=connection)
                    assert in_transaction(connection) and not sent
                settled("kept")
                transaction.set_rollback(True, "other")

            connections["other"].close()
            connections["other"].settings_dict["AUTOCOMMIT"] = False
            connections["other"].ensure_connection()
            assert in_transaction(connections["other"]) and not in_transaction()
        """)
    )
