"""These are a project's own tests, which `test_runner.py` runs beside a development supervisor."""

import os
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

from django.db import connection, transaction
from django.test import LiveServerTestCase, SimpleTestCase, TestCase, TransactionTestCase
from shop import jobs, tasks
from shop.models import Order

from sched_jobs import AsyncClient, Client, daily
from sched_supervisor.testing import Sched, current_sched, real_supervisor


def order(item):
    return jobs.item_of.enqueue(Order.objects.create(item=item).pk)


def results():
    current_sched().drain()
    return [run.result for run in current_sched().runs()]


class AsInProduction:
    def test_a_test_begins_with_nothing(self):
        assert Client().runs() == Client().schedules() == []
        order("left behind")
        jobs.item_of.schedule("left behind", daily("01:00"), args=(0,))

    test_and_so_does_the_next = test_a_test_begins_with_nothing

    def test_a_result_comes_from_the_test_database(self):
        assert order("kettle").result(1) == "kettle"
        assert jobs.async_item_of.enqueue(Order.objects.get().pk).result(1) == "kettle"

    def test_an_inner_block_holds_an_enqueue_back(self):
        for savepoint in True, False:
            before = len(Client().runs())
            with transaction.atomic(savepoint=savepoint):
                with transaction.atomic():
                    order("kept")
                with suppress(KeyError), transaction.atomic():
                    order("dropped with a savepoint")
                    raise KeyError
                assert len(Client().runs()) == before
        with suppress(KeyError), transaction.atomic():
            order("dropped")
            raise KeyError
        assert results() == ["kept", "kept"]

    def test_an_enqueue_on_the_connection_and_a_schedule_arrive_at_the_commit(self):
        for fate in "dropped", "kept":
            with transaction.atomic():
                run = jobs.same.using(connection=connection).enqueue(fate)
                jobs.same.schedule(fate, daily("01:00"), args=(0,))
                assert Client().runs() == Client().schedules() == []
                transaction.set_rollback(fate == "dropped")
        assert results() == ["kept"] == [each.name for each in Client().schedules()]
        assert run.result(1) == "kept"

    def test_a_jobs_own_enqueues_run(self):
        for job in jobs.place_order, jobs.async_place_order:
            assert Client().get(job.enqueue("cup").result(1)).result(1) == "cup"

    def test_a_job_that_leaves_a_block_open_spares_the_tests_data(self):
        Order.objects.create(item="the test's")
        for job in jobs.place_order, jobs.async_place_order:
            assert "left atomic() open" in job.enqueue("lost", commit=False).wait(1).error
        assert Order.objects.get().item == "the test's"

    def test_a_views_task_runs(self):
        bought = Order.objects.get(pk=int(self.client.get("/buy/pot").content))
        assert results() == ["thanks for the pot"]
        assert tasks.ship.get_backend().get_result(bought.result_id).status == "SUCCESSFUL"

    async def test_an_async_test_waits_for_both_kinds_of_job(self):
        made = await Order.objects.acreate(item="jug")
        for job in jobs.item_of, jobs.async_item_of:
            assert await (await job.aenqueue(made.pk)).result(1) == "jug"
        assert len(await AsyncClient().runs()) == 2


class WithNoSetUp(AsInProduction, TestCase):
    @classmethod
    def setUpTestData(cls):
        jobs.item_of.enqueue(0)

    def test_captured_callbacks_double_nothing(self):
        with self.captureOnCommitCallbacks(execute=True):
            order("plain")
            with transaction.atomic():
                order("in a block")
            transaction.on_commit(lambda: order("in a callback"))
        assert results() == ["plain", "in a block", "in a callback"]

    def test_a_failed_block_with_no_savepoint_still_breaks_the_transaction(self):
        with suppress(KeyError), transaction.atomic(savepoint=False):
            order("dropped")
            raise KeyError
        assert connection.needs_rollback
        assert Client().runs() == []

    def test_a_job_of_another_program_is_taken(self):
        assert Client().enqueue("billing.charge", 1).status().state == "queued"


class WithSched(AsInProduction, TestCase):
    def setUp(self):
        self.sched = self.enterContext(Sched())

    def test_it_is_the_current_one(self):
        assert current_sched() is self.sched


class Committing(AsInProduction, TransactionTestCase):
    pass


class Live(LiveServerTestCase):
    def test_the_servers_threads_share_the_tests_sched(self):
        assert build_opener(ProxyHandler({})).open(f"{self.live_server_url}/ask/mug").read() == b"mug"
        assert results() == ["mug"]


class WithNoDatabase(SimpleTestCase):
    def test_threads_take_turns_to_wait(self):
        with ThreadPoolExecutor(4) as pool:
            assert [*pool.map(lambda n: jobs.same.enqueue(n).result(1), range(20))] == [*range(20)]

    def test_a_subprocess_is_isolated_too(self):
        source = "from sched_jobs import Client; Client().enqueue('shop.jobs.same', 'from a subprocess')"
        subprocess.run([sys.executable, "-c", source], check=True)


class Deliberate(unittest.TestCase):
    def test_an_address_is_taken_at_its_word(self):
        Client(os.environ["SCHED_STATE"]).enqueue(jobs.same.name, "real")

    @real_supervisor()
    def test_a_real_supervisor_can_be_asked_for(self):
        assert jobs.same.enqueue("real").result(60) == "real"
