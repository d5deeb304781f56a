"""The loop's thread, in real time."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from queue import SimpleQueue

import pytest

from sched_jobs import context
from sched_supervisor import Scheduler

TIMEOUT = 30


@pytest.fixture
def scheduler(request):
    scheduler = Scheduler(tick=getattr(request, "param", None))
    yield scheduler
    scheduler.stop()


@pytest.mark.parametrize("scheduler", [None, 0.02], indirect=True)
def test_a_short_interval_runs_on_one_thread_without_drift(scheduler):
    seen = SimpleQueue()
    scheduler.every("fast", "20ms", lambda: seen.put((threading.get_ident(), context().scheduled_for)))
    scheduler.start()
    scheduler.start()
    threads, slots = zip(*[seen.get(timeout=TIMEOUT) for _ in range(10)], strict=True)
    assert len({*threads} - {threading.get_ident()}) == 1
    gaps = [round((later - earlier).total_seconds() * 1000, 2) for earlier, later in pairwise(slots)]
    assert all(gap > 0 and gap % 20 == 0 for gap in gaps)


def test_stop_waits_for_the_running_job_and_starts_no_other(scheduler):
    started, release, story = threading.Event(), threading.Event(), []

    def slow():
        started.set()
        release.wait(TIMEOUT)
        story.append("slow")

    scheduler.add_job("slow", slow)
    scheduler.add_job("next", lambda: story.append("next"))
    scheduler.start()
    assert started.wait(TIMEOUT)
    assert [job.state for job in scheduler.list()] == ["running", "pending"]
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(scheduler.stop)
        with pytest.raises(TimeoutError):
            stopping.result(timeout=0.3)
        release.set()
    assert story == ["slow"]
    scheduler.start()
    scheduler.client.get(2).result(timeout=TIMEOUT)
    assert story == ["slow", "next"]


def test_a_job_that_is_always_due_starves_no_other(scheduler):
    ran = threading.Semaphore(0)
    scheduler.every("greedy", "1ms", lambda: context().cancelled.wait("5ms"))
    scheduler.every("modest", "10ms", ran.release)
    scheduler.start()
    assert all(ran.acquire(timeout=TIMEOUT) for _ in range(3))


def test_cancel_reaches_a_running_job(scheduler):
    started = threading.Event()
    scheduler.start()
    scheduler.add_job("patient", lambda: started.set() or context().cancelled.wait(TIMEOUT))
    assert started.wait(TIMEOUT)
    scheduler.cancel("patient")
    assert scheduler.client.get(1).wait(TIMEOUT).state == "cancelled"


def test_a_job_may_stop_the_loop(scheduler):
    thread = SimpleQueue()
    scheduler.every("last", "1ms", lambda: scheduler.stop() or thread.put(threading.current_thread()))
    scheduler.start()
    thread.get(timeout=TIMEOUT).join(TIMEOUT)
    assert [run.state for run in scheduler.client.runs()] == ["succeeded"]


def test_jobs_added_and_run_from_many_threads_each_run_once_and_alone(scheduler):
    alone, ran = threading.Lock(), []

    def work():
        assert alone.acquire(blocking=False)
        ran.append(context().job)
        alone.release()

    def add_and_run(name):
        scheduler.add_job(name, work)
        scheduler.run_pending()

    names = [str(number) for number in range(100)]
    scheduler.start()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_and_run, names))
    assert sorted(ran) == sorted(names)
