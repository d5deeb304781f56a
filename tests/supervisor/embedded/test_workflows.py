"""A Scheduler runs workflows, and the jobs that they call."""

import time

import pytest

from sched_jobs import Cancelled, Retry, context, daily, every, job, workflow
from sched_supervisor import Scheduler
from tests.harness import TIMEOUT, wait_until

DAY = 86_400
notes = []


@pytest.fixture(autouse=True)
def _no_notes():
    notes.clear()


@job(daily("06:00", tz="UTC"), queue="elsewhere", retry=Retry(attempts=2, backoff="1m"))
async def note(text="a slot"):
    assert text != "flaky" or context().attempt == 2
    notes.append(text)
    return text


@workflow
def fulfil(first="charged"):
    print(note(first))
    try:
        return note.using(queue="default").enqueue(context().receive("packed", timeout="3d")).result()
    except (TimeoutError, Cancelled):
        note("refunded")
        raise


def the_run(scheduler):
    [run] = scheduler.client.runs(job="order")
    return scheduler.client.get(run.id)


def test_the_loop_runs_a_workflow_with_its_arguments_steps_and_messages(capsys):
    scheduler = Scheduler()
    scheduler.add_workflow(fulfil)
    scheduler.start()
    try:
        run = scheduler.client.enqueue(fulfil.name, "paid")
        wait_until(lambda: run.status().waits_for == "the message 'packed'")
        assert run.send("packed", "shipped")
        assert run.result(TIMEOUT) == "shipped"
    finally:
        scheduler.stop()
    assert notes == ["paid", "shipped"]
    assert capsys.readouterr().out == "paid\n"


def test_given_times_end_waits_and_retries_and_fire_no_schedule_of_a_step():
    scheduler = Scheduler()
    scheduler.add_job("order", workflow(name="parent")(lambda: fulfil("flaky")))
    now = time.time()
    assert [scheduler.run_pending(now + later) for later in (1, 100, 3 * DAY, 4 * DAY)] == [1, 1, 0, 3]
    assert notes == ["flaky", "refunded"]
    assert "TimeoutError" in the_run(scheduler).status().error


def test_a_tick_executes_workflows_itself_and_names_only_the_other_jobs():
    scheduler = Scheduler()
    scheduler.add_job("order", fulfil)
    scheduler.add_job("other", lambda: None)
    assert scheduler.tick() == ["other"]
    the_run(scheduler).send("packed", "shipped")
    with pytest.raises(ValueError, match="only the scheduler"):
        scheduler.mark_started("order")
    assert scheduler.tick() == []
    assert the_run(scheduler).status().result == "shipped"


@pytest.mark.parametrize("by_name", [False, True])
def test_a_cancelled_workflow_cleans_up(by_name):
    scheduler = Scheduler()
    scheduler.every("order", "1d", fulfil)
    scheduler.run_pending()
    assert scheduler.cancel("order") if by_name else the_run(scheduler).cancel()
    scheduler.run_pending()
    assert (notes, the_run(scheduler).status().state) == (["charged", "refunded"], "cancelled")


def test_an_added_workflow_keeps_its_schedule_and_a_plain_job_is_refused():
    scheduler = Scheduler()
    scheduler.add_workflow(workflow(every("1h"), name="order")(lambda: note("hourly")))
    scheduler.run_pending(time.time() + 3601)
    assert notes == ["hourly"]
    with pytest.raises(TypeError, match="with @workflow"):
        scheduler.add_workflow(note)


def test_a_stop_leaves_a_waiting_workflow_and_its_queued_step_to_the_next_scheduler(tmp_path):
    order = workflow(name="parent")(lambda: fulfil("flaky"))
    first = Scheduler(store=tmp_path)
    first.add_job("order", order)
    first.start()
    wait_until(lambda: [run.error for run in first.client.runs(job=note.name) if run.error])
    first.stop()

    second = Scheduler(store=tmp_path)
    second.add_job("order", order)
    second.client.get(second.client.runs(job=fulfil.name)[0].id).send("packed", "shipped")
    second.run_pending(time.time() + 100)
    assert (notes, the_run(second).status().result) == (["flaky", "shipped"], "shipped")
    second.stop()
