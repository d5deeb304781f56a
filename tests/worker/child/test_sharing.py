"""How runs share real workers: the event loop, threads, pools and limits."""

import os
import signal

import pytest

from tests.harness import is_alive, wait_until


def output(run):
    return "".join(chunk.text for chunk in run.logs())


@pytest.mark.parametrize(("name", "flag"), [("hold_async", "--async-limit"), ("hold", "--threads")])
def test_runs_share_a_worker_up_to_its_limit_and_keep_their_own_output(serve_work, gate, name, flag):
    client = serve_work(flag, 3)
    runs = client.enqueue_many(f"jobs.{name}", [(gate.path, f"line {number}") for number in range(5)])
    assert len(set(gate.wait_for(3))) == 1
    assert [run.status().state for run in runs] == ["running"] * 3 + ["queued"] * 2
    gate.open()
    assert len({run.result() for run in runs}) == 1
    assert [output(run) for run in runs] == [f"line {n} before\nline {n} after\n" for n in range(5)]


@pytest.mark.parametrize(("name", "neighbour"), [("polite_async", "hold_async"), ("polite", "hold")])
def test_cancelling_one_run_leaves_its_neighbour_alone(serve_work, gate, name, neighbour):
    client = serve_work("--threads", 2)
    doomed, beside = (client.enqueue(f"jobs.{job}", gate.path) for job in (name, neighbour))
    (worker,) = set(gate.wait_for(2))
    doomed.cancel()
    assert doomed.wait().state == "cancelled"
    gate.open()
    assert (beside.result(), beside.status().attempts) == (worker, 1)


def test_cancelling_an_async_run_ends_its_child_processes_and_not_its_neighbours(serve_work, gate):
    client = serve_work()
    beside = client.enqueue("jobs.await_child", gate.path)
    (spared,) = gate.wait_for()
    doomed = client.enqueue("jobs.await_child", gate.path)
    (grandchild,) = set(gate.wait_for(2)) - {spared}
    doomed.cancel()
    wait_until(lambda: not is_alive(grandchild))
    assert (doomed.wait().state, output(doomed)) == ("cancelled", "")
    assert (is_alive(spared), beside.status().state, beside.status().attempts) == (True, "running", 1)


@pytest.mark.parametrize("name", ["polite_parent", "polite_parent_async"])
def test_a_run_that_stops_beside_another_loses_its_children_and_orphans(serve_work, gate, name):
    client = serve_work("--threads", 2)
    beside = client.enqueue(f"jobs.{name}", gate.path)
    spared = set(gate.wait_for(2))
    doomed = client.enqueue(f"jobs.{name}", gate.path)
    children = set(gate.wait_for(4)) - spared
    doomed.cancel()
    assert doomed.wait().state == "cancelled"
    wait_until(lambda: not any(map(is_alive, children)))
    assert all(map(is_alive, spared))
    assert (beside.status().state, beside.status().attempts) == ("running", 1)
    beside.cancel()
    beside.wait()


def test_runs_side_by_side_keep_the_output_of_their_children_in_order(serve_work, gate):
    client = serve_work("--threads", 2)
    jobs = {"a": "", "b": "", "c": "_async", "d": "_async"}
    runs = {
        line: client.enqueue(f"jobs.echo_in_children{kind}", gate.path, line) for line, kind in jobs.items()
    }
    gate.wait_for(4)
    gate.open()
    for line, run in runs.items():
        assert run.result() == f"{line}\n"
        assert output(run) == "".join(f"{line} {n}\n" for n in range(1, 7 if jobs[line] else 6))


def test_a_threaded_run_that_replaces_stdout_does_not_silence_the_next(serve_work):
    client = serve_work("--threads", 2)
    client.enqueue("jobs.do", "sys.stdout = None").result()
    run = client.enqueue("jobs.do", "print('heard')")
    run.result()
    assert output(run) == "heard\n"


def test_a_worker_with_threads_that_gets_sigint_is_replaced(serve_work, gate):
    client = serve_work("--threads", 2)
    run = client.enqueue("jobs.hold", gate.path)
    (worker,) = gate.wait_for()
    os.kill(worker, signal.SIGINT)
    gate.wait_for(2)
    gate.open()
    assert run.result() != worker


def test_the_neighbours_of_a_run_that_will_not_stop_run_again(serve_work, gate):
    client = serve_work()
    doomed, beside = (client.enqueue(f"jobs.{job}", gate.path) for job in ("stubborn_async", "hold_async"))
    gate.wait_for(2)
    doomed.cancel()
    assert doomed.wait().state == "cancelled"
    gate.open()
    assert [attempt.ending for attempt in beside.wait().history] == ["interrupted", "succeeded"]


def test_a_queue_with_a_pool_is_served_while_the_other_workers_are_busy(serve_work, gate):
    client = serve_work("--pool", "mail=1")
    client.enqueue("jobs.hold", gate.path)
    (general,) = gate.wait_for()
    waiting = client.enqueue("jobs.pid")
    assert client.using(queue="mail").enqueue("jobs.pid").result() != general
    assert [(queue.name, queue.ready, queue.running) for queue in client.queues()] == [
        ("default", 1, 1),
        ("mail", 0, 0),
    ]
    gate.open()
    assert waiting.result() == general


def test_concurrency_holds_across_workers_for_each_key_and_blocks_nothing_else(serve_work, gate):
    client = serve_work("--threads", 3, workers=2)
    crowded = client.using(limit_key="a").enqueue_many("jobs.hold_two", [(gate.path,)] * 50)
    other = client.using(limit_key="b").enqueue("jobs.hold_two", gate.path)
    gate.wait_for(3)
    assert client.enqueue("jobs.echo", 1).result() == 1
    assert {run.id for run in client.runs(state="running")} == {crowded[0].id, crowded[1].id, other.id}
    gate.open()
    assert {run.wait().state for run in crowded} == {"succeeded"}


def test_no_run_waits_behind_a_long_one_while_a_worker_is_idle(client, gate):
    quick = [("pass",)] * 300
    for run in client.enqueue_many("jobs.do", quick):  # so that the job is known as short, and is batched
        run.wait()
    slow = f"import pathlib; pass_through(pathlib.Path({str(gate.path)!r}))"
    long, *behind = client.enqueue_many("jobs.do", [(slow,), *quick])
    assert {run.wait().attempts for run in behind} == {1}
    assert long.status().state == "running"
    gate.open()


def test_an_enqueue_never_waits_for_a_worker(serve_work, supervisor):
    client = serve_work(workers=0)
    supervisor.python("import jobs; jobs.echo.enqueue_many([(n,) for n in range(5000)])")
    supervisor.kill()
    supervisor.start("jobs", workers=1)
    wait_until(lambda: client.status().runs["succeeded"] == 5000)


def test_popen_is_patched_once_and_only_in_a_worker_that_runs_jobs_side_by_side(serve_work, gate):
    client = serve_work()
    count_patches = (
        "result, init = 0, subprocess.Popen.__init__\n"
        "while init := getattr(init, '__wrapped__', None): result += 1"
    )
    assert client.enqueue("jobs.do", "import sched_worker.child.subprocesses\n" + count_patches).result() == 0
    gate.open()
    for _ in range(2):
        client.enqueue("jobs.hold_async", gate.path).result()
    assert client.enqueue("jobs.do", count_patches).result() == 1
