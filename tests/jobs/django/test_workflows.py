"""Workflows with Django's tasks and transactions."""

from tests.jobs.django.test_database import databases


def test_a_task_is_one_step_with_one_signal(site):
    site.check("""
        from sched_jobs import RunFailed

        run = jobs.relay.enqueue(7)
        value, result_id, _ = run.result(60)
        assert value == tasks.echo.get_result(result_id).return_value == [[7], {}]
        assert [step.job for step in run.status().steps] == ["shop.tasks.echo", "shop.jobs.same"]
        assert Signal.objects.filter(result_id=result_id, text__startswith="enqueued").count() == 1

        with raises(RunFailed, match="would differ between replays"):
            jobs.relay.enqueue(7, refresh=True).result(60)
    """)


def test_a_plain_call_of_a_workflow_executes_its_task_there(site):
    site.check("""
        before = len(Client().runs())
        jobs.order_later("plainly")
        assert (Order.objects.filter(item="plainly").count(), len(Client().runs())) == (1, before)
    """)


MESSAGES = """
    from django.db import connection

    for key, options in enumerate([{}, {"connection": connection}]):
        with transaction.atomic():
            run = jobs.collect.using(unique=key, **options).enqueue()
            with transaction.atomic():
                run.send("item", "in a savepoint", **options)
                transaction.set_rollback(True)
        with transaction.atomic():
            jobs.collect.send(key, "item", "rolled back", **options)
            transaction.set_rollback(True)
        with transaction.atomic():
            assert jobs.collect.send(key, "item", f"kettle {key}", **options) is None
            Order.objects.create(item=f"kettle {key}")
        assert run.result(60) == f"kettle {key}"

        with transaction.atomic():
            run = jobs.collect.using(**options).enqueue()
            run.send("item", f"kettle {key}", **options)
        assert run.result(60) == f"kettle {key}"
"""


def test_a_message_shares_the_fate_of_its_transaction(site):
    site.check(MESSAGES)


def test_so_it_does_with_the_store_in_the_sites_database(unopened_site, postgres_url):
    unopened_site.open("--store", postgres_url, DATABASES=databases(postgres_url)).check(MESSAGES)
