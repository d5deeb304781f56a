"""Transactions around an enqueue, and connections around an attempt."""

import json

import psycopg

from tests.harness import TIMEOUT, wait_until


def test_an_enqueue_waits_for_the_commit(site):
    site.check("""
        before = len(Client().runs())
        with transaction.atomic():
            order = Order.objects.create(item="kettle")
            result, run = tasks.ship.enqueue(order.pk), jobs.item_of.enqueue(order.pk)
            (follower,) = jobs.item_of.using(after=run).enqueue_many([(order.pk,)])
            early_id = result.id
            assert len(Client().runs()) == before
            assert not Signal.objects.filter(result_id=early_id)
            with raises(NotCommitted):
                run.id
            with raises(TaskResultDoesNotExist):
                result.refresh()
        assert finished(result).return_value == run.result(60) == follower.result(60) == "kettle"
        assert result.id == early_id == default_task_backend.get_result(early_id).id
        assert len(early_id) < 64
    """)


def test_a_rollback_drops_the_enqueue_even_of_a_savepoint_or_another_database(site):
    site.check("""
        before = len(Client().runs())
        for outer, inner in ("default", "default"), ("default", "other"), ("other", "default"):
            for rolled_back in "outer", "inner":
                with transaction.atomic(outer):
                    with transaction.atomic(inner):
                        tasks.echo.enqueue(), jobs.item_of.enqueue(0)
                        transaction.set_rollback(rolled_back == "inner", inner)
                    transaction.set_rollback(rolled_back == "outer", outer)
        assert len(Client().runs()) == before

        with transaction.atomic(), transaction.atomic("other"):
            jobs.item_of.enqueue(0)
        assert len(Client().runs()) == before + 1
    """)


def test_an_enqueue_can_ask_not_to_wait(site):
    site.check("""
        with transaction.atomic():
            run = jobs.item_of.using(on_commit=False).enqueue(0)
            result = tasks.ship.using(backend="hasty").enqueue(0)
            transaction.set_rollback(True)
        assert run.wait(60).attempts == finished(result).attempts == 1
    """)


def test_a_view_stores_the_id_of_a_task_that_is_written_beside_it(site):
    site.check("""
        from django import test

        order = Order.objects.get(pk=int(test.Client().get("/buy/teapot").content))
        result = default_task_backend.get_result(order.result_id)
        assert finished(result).return_value == "thanks for the teapot"
    """)


def databases(url):
    address = psycopg.conninfo.conninfo_to_dict(url)
    database = {"NAME": address.pop("dbname")} | {key.upper(): value for key, value in address.items()}
    database |= {"ENGINE": "django.db.backends.postgresql", "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
    return json.dumps({"default": database})


def test_with_the_store_in_the_sites_database_a_run_is_part_of_the_transaction(unopened_site, postgres_url):
    site = unopened_site.open("--store", postgres_url, DATABASES=databases(postgres_url))
    site.check("""
        from django.db import connection

        for item in "dropped", "kept":
            with transaction.atomic():
                order = Order.objects.create(item=item)
                jobs.item_of.using(connection=connection.connection).enqueue(order.pk)
                transaction.set_rollback(item == "dropped")
    """)
    (run,) = wait_until(site.client.runs)
    assert site.client.get(run).result(TIMEOUT) == "kept"


def test_a_job_that_leaves_a_transaction_open_fails_and_spares_the_next(site):
    site.check("""
        for job in jobs.place_order, jobs.async_place_order:
            status = job.enqueue("lost", commit=False).wait(60)
            assert status.state == "failed" and "left atomic() open" in status.error
            assert Client().get(job.enqueue("found").result(60)).result(60) == "found"
        assert jobs.drop_a_generator.enqueue().wait(60).state == "failed"
        jobs.place_two_orders.enqueue().result(60)
        kept = Order.objects.filter(item__in=["lost", "debit", "credit"]).values_list("item", flat=True)
        assert sorted(kept) == ["credit", "debit"]
    """)


def test_a_transaction_that_is_left_open_inside_a_tests_own_is_rolled_back_alone(site):
    site.check("""
        from sched_jobs.django.connections import fresh_connections
        with transaction.atomic():
            Order.objects.create(item="the test's")
            with raises(transaction.TransactionManagementError), fresh_connections():
                jobs.place_order("the job's", commit=False)
        assert [order.item for order in Order.objects.filter(item__startswith="the ")] == ["the test's"]
    """)


def test_attempts_meet_no_stale_connection_and_async_ones_leave_none(unopened_site, postgres_url):
    client = unopened_site.open(DATABASES=databases(postgres_url)).client

    def process_of(job):
        return client.enqueue(f"shop.jobs.{job}").result(TIMEOUT)

    with psycopg.connect(postgres_url, autocommit=True) as server:

        def is_gone(pid):
            return not server.execute("SELECT 1 FROM pg_stat_activity WHERE pid = %s", [pid]).fetchone()

        kept = process_of("server_process")
        assert process_of("server_process") == kept
        server.execute("SELECT pg_terminate_backend(%s)", [kept])
        wait_until(lambda: is_gone(kept))
        assert process_of("server_process") != kept

        temporary = process_of("async_server_process")
        wait_until(lambda: is_gone(temporary))
