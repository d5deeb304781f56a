import pytest

from sched_protocol.jobs import JobSpec, RetryPolicy
from sched_protocol.pool import messages
from sched_protocol.records import Progress

A = JobSpec("a", max_crashes=3)
ONCE = JobSpec("once", on_crash="fail", sharing="alone")
FLAKY = JobSpec("flaky", retry=RetryPolicy(attempts=4, backoff=10, max_backoff=25))


def waits_until_it_fails(rig, run, ending):
    waits = []
    while True:
        assert rig.turn(after=waits[-1] if waits else 0) == {"w1": [run]}
        rig.end(run, ending=ending)
        if (status := rig.status(run)).finished:
            return waits
        waits.append(status.due_at.timestamp() - rig.clock.wall + 1e-5)


def test_retries_back_off_with_jitter_up_to_their_cap(rig):
    rig.boot(FLAKY)

    waits = waits_until_it_fails(rig, rig.enqueue("flaky"), "raised")

    assert all(0.75 * most <= wait < most for wait, most in zip(waits, (10, 20, 25), strict=True))


def test_a_retry_by_hand_counts_the_failures_afresh(rig):
    rig.boot(FLAKY)
    run = rig.enqueue("flaky")
    waits_until_it_fails(rig, run, "timed_out")

    rig.change("retry", run)

    assert len(waits_until_it_fails(rig, run, "raised")) == 3
    assert rig.status(run).attempts == 8


def test_a_crashed_run_goes_again_at_once_then_backs_off_then_fails(rig):
    rig.boot(A)
    run = rig.enqueue("a")

    assert waits_until_it_fails(rig, run, "crashed") == pytest.approx([0, 0.1], abs=1e-3)
    assert "max_crashes=3" in rig.status(run).error


@pytest.mark.parametrize("ending", ["suspected", "interrupted"])
def test_a_death_that_may_not_be_its_fault_never_fails_a_run(rig, ending):
    rig.boot(A)
    run = rig.enqueue("a")

    for _ in range(10):
        assert rig.turn(after=30) == {"w1": [run]}
        rig.end(run, ending=ending)

    assert rig.states(run) == ["queued"]


def test_runs_that_shared_a_dead_worker_go_again_alone(rig):
    rig.boot(A, threads=4)
    rig.enqueue("a", 2)
    assert rig.turn() == {"w1": [1, 2]}

    rig.end(1, 2, ending="suspected")

    assert rig.turn() == {"w1": [1]}


@pytest.mark.parametrize("ending", ["crashed", "interrupted"])
def test_an_at_most_once_run_fails_with_its_worker(rig, ending):
    rig.boot(ONCE)

    assert waits_until_it_fails(rig, rig.enqueue("once"), ending) == []


def test_a_lost_pool_interrupts_only_the_first_run_of_a_batch(rig):
    rig.boot(A)
    rig.enqueue("a", 3)
    rig.turn()
    rig.restart()

    rig.core.worker_events.lose_pool("pool", "its pool was killed")

    assert [[attempt.ending for attempt in rig.status(run).history] for run in (1, 2, 3)] == [
        ["interrupted"],
        [],
        [],
    ]


def test_what_an_earlier_attempt_or_another_worker_says_is_ignored(rig):
    rig.boot(A, workers=2)
    run = rig.enqueue("a")
    rig.turn()
    rig.end(run, ending="crashed")
    rig.turn()

    for name, attempt in ("w1", 1), ("w2", 2):
        success = messages.Outcome(run, attempt, "succeeded", 0, 0)
        rig.core.worker_events.observe(rig.worker(name), messages.AttemptsEnded(f"{name}@pool", [success]))
    rig.core.worker_events.record_output(messages.ProgressReported(run, 1, Progress(done=1)))
    rig.core.worker_events.record_output(messages.OutputWritten(run, 1, 1, "stale"))
    rig.core.worker_events.record_output(messages.OutputWritten(run, 2, 1, "current"))

    assert (rig.status(run).state, rig.status(run).progress) == ("running", None)
    assert [chunk.text for chunk in rig.store.history.output(run, (0, 0), 10)] == ["current"]


def test_a_cancelled_run_is_not_queued_again_however_its_attempt_ends(rig):
    rig.boot(A)
    rig.enqueue("a", 2)
    rig.turn()
    rig.change("cancel", 1, 2)
    rig.restart()

    rig.core.worker_events.lose_pool("pool", "its pool was killed")

    assert rig.states(1, 2) == ["cancelled", "cancelled"]


def test_a_snapshot_requeues_what_the_pool_lacks_and_cancels_what_it_has_unasked(rig):
    rig.boot(A)
    rig.enqueue("a", 2)
    rig.turn()

    rig.core.worker_events.reconcile("pool", messages.PoolSnapshot({"w1@pool": [(1, 1), (99, 1)]}))

    assert rig.states(1, 2) == ["running", "queued"]
    assert rig.core.run_admin.commands == [messages.Cancel("w1@pool", 99, 1)]
