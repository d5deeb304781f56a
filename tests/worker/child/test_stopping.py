"""Timeouts and cancels really stop a job."""

import pytest

from sched_jobs import RunFailed
from tests.harness import is_alive, wait_until


def output(run):
    return "".join(chunk.text for chunk in run.logs())


@pytest.mark.parametrize("name", ["polite", "polite_async", "polite_wrapped"])
def test_a_cancelled_job_that_cooperates_cleans_up_and_its_worker_lives(client, gate, name):
    run = client.enqueue(f"jobs.{name}", gate.path)
    (worker,) = gate.wait_for()
    assert run.cancel()
    with pytest.raises(RunFailed, match="was cancelled"):
        run.result()
    assert output(run) == "cleaned up\n"
    assert worker in [worker.pid for worker in client.workers()]
    assert not run.cancel()


@pytest.mark.parametrize("name", ["polite", "polite_async"])
def test_a_job_that_cooperates_times_out_with_its_stack_and_its_worker_lives(client, gate, name):
    workers = {worker.pid for worker in client.workers()}
    status = client.using(timeout="1s").enqueue(f"jobs.{name}", gate.path).wait()
    assert (status.state, status.error) == ("failed", "timed out after 1s")
    assert f"in {name}" in status.traceback
    assert {worker.pid for worker in client.workers()} == workers


def test_a_cancel_ends_c_code_that_holds_the_gil_with_its_children_and_daemons(client, gate):
    run = client.enqueue("jobs.stuck_in_c", gate.path)
    processes = gate.wait_for(3)
    run.cancel()
    status = run.wait()
    assert (status.state, status.attempts) == ("cancelled", 1)
    assert "stuck_in_c" in status.traceback
    assert not any(map(is_alive, processes))


def test_a_timeout_ends_c_code_that_holds_the_gil_with_its_children_and_daemons(client, gate):
    status = client.using(timeout="2s").enqueue("jobs.stuck_in_c", gate.path).wait()
    assert (status.state, [attempt.ending for attempt in status.history]) == ("failed", ["timed_out"])
    assert "stuck_in_c" in status.traceback
    assert gate.arrivals()
    assert not any(map(is_alive, gate.arrivals()))


def test_an_async_job_is_not_over_while_a_call_of_its_goes_on_in_a_thread(client, gate):
    run = client.enqueue("jobs.hold_in_thread", gate.path)
    (worker,) = gate.wait_for()
    run.cancel()
    assert run.wait().state == "cancelled"
    assert not is_alive(worker)


def test_a_cancel_reaches_the_tasks_that_a_job_started_and_lets_them_clean_up(client, gate):
    run = client.enqueue("jobs.start_tasks", gate.path)
    gate.wait_for(3)
    run.cancel()
    assert run.wait().state == "cancelled"
    assert sorted(output(run).splitlines()) == [f"{name} cleaned up" for name in ("a", "bb", "cccc")]


def test_a_job_that_stops_on_its_token_loses_its_children_and_orphans(client, gate):
    run = client.enqueue("jobs.polite_parent", gate.path)
    children = gate.wait_for(2)
    run.cancel()
    assert run.wait().state == "cancelled"
    wait_until(lambda: not any(map(is_alive, children)))


def test_a_timeout_is_retried_like_an_exception(client):
    status = client.enqueue("jobs.backtrack").wait()
    assert [attempt.ending for attempt in status.history] == ["timed_out"] * 2


def test_a_job_that_prints_without_end_can_be_cancelled(client):
    run = client.enqueue("jobs.do", "while not context().cancelled.is_set(): print('x' * 1000)")
    wait_until(lambda: "output is cut" in output(run))
    assert client.enqueue("jobs.echo", 1).result() == 1
    run.cancel()
    assert run.wait().state == "cancelled"


def test_a_timeout_of_the_caller_leaves_the_run_going(client, gate):
    run = client.enqueue("jobs.hold", gate.path)
    (worker,) = gate.wait_for()
    with pytest.raises(TimeoutError, match="still running after 10ms"):
        run.result(timeout="10ms")
    gate.open()
    assert run.result() == worker


def test_a_cancelled_run_that_was_queued_never_starts(client, gate):
    busy = client.enqueue_many("jobs.hold", [(gate.path,)] * 2)
    gate.wait_for(2)
    queued = client.enqueue("jobs.echo", 1)
    assert queued.cancel()
    gate.open()
    assert [run.wait().state for run in busy] == ["succeeded"] * 2
    assert (queued.status().state, queued.status().attempts) == ("cancelled", 0)
