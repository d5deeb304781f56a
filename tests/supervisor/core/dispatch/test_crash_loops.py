"""A job whose runs keep killing their workers is held back as a whole."""

import pytest

from sched_protocol.jobs import JobSpec
from sched_protocol.pool import messages
from sched_supervisor.core.queries.explanation import explain

POISON, GOOD = JobSpec("poison"), JobSpec("good")


def given(rig, after=0.0):
    return [run for runs in rig.turn(after).values() for run in runs]


@pytest.fixture(params=["sync", "async"])
def held(rig, request):
    """Three runs of a backlog in many lanes have crashed."""
    rig.boot(JobSpec("poison", sharing=request.param), GOOD, workers=3, batch_runs=1)
    for key in range(20):
        rig.enqueue("poison", 2, limit_key=str(key))
    rig.end(*given(rig), ending="crashed")
    return rig


def test_one_run_starts_at_a_time_alone_and_other_jobs_have_the_workers(held):
    [run] = given(held)
    assert not held.core.workers.holder(run).shared
    held.end(run, ending="crashed")
    good = held.enqueue("good", 3)

    assert given(held, after=0.2) == [good, good + 1, good + 2]
    held.end(good, good + 1, good + 2)
    assert held.turn() == {}
    assert held.wait() == pytest.approx(0.05)
    assert len(given(held, after=0.05)) == 1
    assert any("only one starts every 250ms" in hold for hold in explain(held.core, "poison").holds)


def test_the_pause_grows_with_the_time_that_a_worker_takes_to_boot(held):
    worker = held.worker("slow")
    held.core.worker_events.observe(worker, messages.WorkerStarted(worker.id, 1, "host", 0, None, [], 1, 3))
    held.clock.monotonic += 2
    held.core.worker_events.observe(worker, messages.WorkerReady(worker.id, frozenset({"good"})))

    held.end(*given(held), ending="crashed")

    assert (given(held, after=5.9), len(given(held, after=0.2))) == ([], 1)


@pytest.mark.parametrize("ending", ["succeeded", "raised"])
def test_it_is_let_go_once_a_worker_outlives_one_of_its_runs(held, ending):
    held.end(*given(held), ending=ending)

    assert len(given(held)) >= 3


def test_an_async_job_that_is_let_go_fills_its_worker_again(rig):
    rig.boot(JobSpec("poison", sharing="async", max_crashes=1))
    for _ in range(3):
        rig.enqueue("poison")
        rig.end(*given(rig, after=1), ending="crashed")
    rig.enqueue("poison", 10)
    [probe] = given(rig)

    rig.end(probe)

    assert len(given(rig)) == 3


def test_it_is_let_go_by_a_deploy(held):
    held.end(*given(held), ending="crashed")
    held.core.definitions.define(messages.JobsDefined("code", [POISON, GOOD]), starting=False)

    assert len(given(held)) >= 3


def test_one_run_that_keeps_crashing_does_not_hold_its_job(rig):
    rig.boot(POISON, workers=3)
    run = rig.enqueue("poison")
    for _ in range(5):
        assert given(rig, after=60) == [run]
        rig.end(run, ending="crashed")
    rig.enqueue("poison", 3)

    assert len(given(rig)) == 3


def test_runs_whose_workers_are_killed_together_all_go_again_at_once(rig):
    rig.boot(GOOD, workers=4)
    rig.enqueue("good", 4)
    runs = given(rig)
    rig.turn(after=1)
    rig.end(*runs, ending="crashed")

    assert given(rig) == runs
