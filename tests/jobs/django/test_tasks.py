"""The `django.tasks` backend."""

import json
import sys

from tests.harness import wait_until


def test_a_task_gives_its_result_with_all_that_django_documents(site):
    site.check("""
        from django.utils.safestring import mark_safe

        result = tasks.echo.enqueue((1, 2), delay=mark_safe("b"))
        assert (result.status, result.attempts, result.backend) == ("READY", 0, "default")
        assert finished(result).status == "SUCCESSFUL"
        assert result.return_value == [[[1, 2]], {"delay": "b"}]
        assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
        assert (result.attempts, result.errors) == (1, [])

        found = tasks.echo.get_result(result.id)
        assert (found.task, found.args, found.kwargs) == (tasks.echo, [[1, 2]], {"delay": "b"})
        run = Client().show(result.id)
        assert (run.job, run.queue, run.priority) == ("shop.tasks.echo", "mail", 5)

        assert finished(tasks.double_later.enqueue(2)).return_value == 4

        with raises(TaskResultMismatch):
            tasks.ship.get_result(result.id)
        for unknown in ("999999", "", "nonsense", "0" * 12 + "-" + "0" * 24, jobs.item_of.enqueue(0).id):
            with raises(TaskResultDoesNotExist):
                default_task_backend.get_result(unknown)
        with raises(TypeError):
            tasks.echo.enqueue(timezone.now())
        with raises(InvalidTask):
            tasks.echo.using(queue_name="unlisted")
    """)


def test_a_run_has_only_the_arguments_that_the_task_was_given(site):
    site.check("""
        at_once = tasks.echo.enqueue("plain", size=1)
        with transaction.atomic():
            after_commit = tasks.echo.enqueue("plain", size=1)
        for result in at_once, after_commit:
            assert finished(result).status == "SUCCESSFUL"
        runs = Client().runs(job="shop.tasks.echo", limit=2)
        assert [run.arguments for run in runs] == ["'plain', size=1"] * 2
        assert Client().runs(search="default") == []
    """)


def test_a_result_names_the_backend_that_it_went_through(site):
    site.check("""
        for alias in "default", "hasty":
            result = finished(tasks.ship.using(backend=alias).enqueue(0))
            found = tasks.ship.get_result(result.id)
            assert (found.backend, found.task.backend, found.kwargs) == (alias, alias, {})
    """)


def test_a_run_that_the_first_release_stored_keeps_its_id_and_backend(site):
    site.check("""
        from sched_jobs.django import result_ids

        early = result_ids.new("shop.tasks.ship")
        order = Order.objects.create(item="stored")
        label = {"id": early, "backend": "hasty"}
        assert Client().enqueue("shop.tasks.ship", order.pk, _django=label).result(60) == "stored"
        assert Signal.objects.filter(result_id=early).count() == 2
        found = tasks.ship.get_result(Client().runs(limit=1)[0].id)
        assert (found.id, found.backend, found.kwargs) == (early, "hasty", {})
        order.delete()
    """)


def test_a_failure_keeps_its_class_and_traceback(site):
    site.check("""
        for how, kind in {"own": tasks.OutOfStock, "builtin": KeyError, "unserialisable": TypeError}.items():
            result = finished(tasks.fail.enqueue(how))
            (error,) = result.errors
            assert (result.status, error.exception_class) == ("FAILED", kind)
            assert "Traceback" in error.traceback
    """)


def test_priorities_order_tasks_and_run_after_defers_them(site):
    site.check("""
        from sched_jobs import RunFailed

        later = timezone.now().replace(microsecond=0) + timedelta(days=1)
        deferred = tasks.echo.using(run_after=later, priority=100).enqueue()
        Client().pause()
        low, high = (tasks.echo.using(priority=priority).enqueue() for priority in (-10, 10))
        Client().resume()
        assert finished(high).finished_at <= finished(low).started_at

        found = tasks.echo.get_result(deferred.id)
        assert (found.status, found.task.run_after, found.task.priority) == ("READY", later, 100)
        Client().cancel(deferred.id)
        assert (finished(deferred).status, deferred.errors[0].exception_class) == ("FAILED", RunFailed)
    """)


def test_async_tasks_share_one_worker_and_use_the_database(site):
    site.check("""
        import asyncio

        async def enqueue():
            return [await tasks.meet.aenqueue(3) for _ in range(3)]

        results = asyncio.run(enqueue())
        assert [finished(result).return_value for result in results] == ["met"] * 3
        assert asyncio.run(tasks.meet.aget_result(results[0].id)).is_finished
    """)


def test_each_signal_is_sent_once_for_sync_async_and_failing_tasks(site):
    site.check("""
        for result in tasks.echo.enqueue(), tasks.meet.enqueue(0), tasks.fail.enqueue("own"):
            end = finished(result).status
            assert sorted(Signal.objects.filter(result_id=result.id).values_list("text", flat=True)) == [
                "enqueued READY Backend", f"finished {end} Backend", "started RUNNING Backend"
            ]
        Order.objects.filter(item="meeting").delete()
    """)


def test_a_task_that_leaves_a_transaction_open_is_signalled_as_failed(site):
    site.check("""
        for task in tasks.leave_atomic_open, tasks.async_leave_atomic_open:
            result = finished(task.enqueue())
            assert result.status == "FAILED" and "left atomic() open" in result.errors[0].traceback
            assert Signal.objects.filter(result_id=result.id).last().text == "finished FAILED Backend"
    """)


def test_receivers_may_hold_a_transaction_around_a_task(site):
    site.check("""
        assert finished(tasks.async_order.enqueue("wrapped")).status == "SUCCESSFUL"
        Order.objects.get(item="wrapped").delete()
    """)


def test_a_task_outlives_its_worker_and_its_context_knows(site):
    site.check("""
        with transaction.atomic():
            result = tasks.crash_once.enqueue()
        assert finished(result).return_value == [2, result.id, "RUNNING"]
        assert (len(set(result.worker_ids)), len(result.errors)) == (2, 1)
    """)


def test_a_task_can_come_from_another_backend_or_from_the_command_line(site):
    site.check("""
        import os

        assert tasks.process_id.enqueue().return_value == os.getpid()
        assert finished(tasks.process_id.using(backend="default").enqueue()).return_value != os.getpid()
    """)
    assert "ping" in site.sched("run", "shop.tasks.echo", '"ping"', "--wait").stdout


def test_without_time_zones_times_are_local_and_naive(site):
    site.check("""
        from django.conf import settings

        settings.USE_TZ = False
        later = datetime(2100, 1, 1, 12)
        result = tasks.echo.get_result(tasks.echo.using(run_after=later).enqueue().id)
        assert (result.task.run_after, result.enqueued_at.tzinfo) == (later, None)
        assert Client().show(result.id).due_at == datetime(2100, 1, 1, 18, tzinfo=UTC)  # from Chicago
    """)


def test_under_the_sched_fixture_an_async_job_that_leaves_a_transaction_open_fails_too(site):
    site.write(
        "test_leak.py",
        """
        import django
        django.setup()
        from shop.jobs import async_place_order
        from shop.models import Order

        def test_leak(sched):
            sched.raise_errors = False
            run = async_place_order.enqueue("leaked", commit=False)
            sched.drain()
            assert "left atomic() open" in run.status().error
            Order.objects.create(item="the database is free").delete()
        """,
    )
    assert (
        "1 passed"
        in site.run(sys.executable, "-m", "pytest", "-p", "no:django", "test_leak.py", check=False).stdout
    )


def test_the_sched_fixture_runs_tasks_inside_a_test_transaction(site):
    site.write(
        "test_shop.py",
        """
        import django
        django.setup()
        from django.db import transaction
        from django.test import TestCase
        from shop.models import Order

        def test_ship(sched):
            from shop.tasks import ship
            with transaction.atomic():
                with TestCase.captureOnCommitCallbacks(execute=True):
                    result = ship.enqueue(Order.objects.create(item="never committed").pk)
                sched.drain()
                assert ship.get_result(result.id).return_value == "never committed"
                transaction.set_rollback(True)
        """,
    )
    assert (
        "1 passed"
        in site.run(sys.executable, "-m", "pytest", "-p", "no:django", "test_shop.py", check=False).stdout
    )


def test_sched_call_runs_a_task_that_has_no_run(site):
    done = site.sched("call", "shop.tasks.echo", '"ping"', "--setup", "django:setup")

    assert json.loads(done.stdout) == [["ping"], {}]


def test_a_task_whose_arguments_no_longer_fit_is_found_by_the_check_and_held(unopened_site):
    site = unopened_site.open("--paused")
    site.check("tasks.ship.enqueue(1)")
    source = (site.folder / "shop/tasks.py").read_text()
    site.write("shop/tasks.py", source.replace("def ship(order)", "def ship(order, how)"))

    assert "1 run (1) would be held" in site.sched("check", "--setup", "django:setup", check=False).stderr
    site.client.reload()
    site.client.resume()

    wait_until(lambda: site.client.show(1).reason == "arguments_do_not_fit")


def test_tasks_that_are_enqueued_during_an_outage_run_and_keep_their_ids(unopened_site):
    site = unopened_site.open()
    site.kill()
    site.check("""
        def buy(item):
            order = Order.objects.create(item=item)
            order.result_id = tasks.ship.enqueue(order.pk).id
            order.save()

        buy("at once")
        transaction.atomic(buy)("in a block")
        transaction.set_autocommit(False)
        buy("by hand")
        transaction.commit()
    """)
    site.restart()
    wait_until(lambda: len(site.client.runs()) == 3)
    site.check("""
        results = [tasks.ship.get_result(order.result_id) for order in Order.objects.order_by("pk")]
        assert [finished(each).return_value for each in results] == ["at once", "in a block", "by hand"]
        assert [each.id for each in results] == [order.result_id for order in Order.objects.order_by("pk")]
    """)
