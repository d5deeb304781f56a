import pytest

from sched_protocol.jobs import JobSpec
from sched_protocol.pool import messages
from sched_protocol.requests import SetPaused
from sched_supervisor.core.dispatch.dispatcher import BATCH_RUNS

A, B = JobSpec("a"), JobSpec("b")
AWAITS, ALONE = JobSpec("awaits", sharing="async"), JobSpec("alone", sharing="alone", on_crash="fail")


def measure(rig, job, seconds):
    rig.enqueue(job)
    rig.work_off(took=seconds)


def test_higher_priority_goes_first_and_then_the_oldest_whatever_its_job(rig):
    rig.boot(A, B)
    runs = [rig.enqueue(job, priority=priority) for job, priority in zip("abab", (0, 0, 0, 5), strict=True)]

    assert rig.work_off() == [runs[3], *runs[:3]]


def test_short_runs_go_in_bounded_batches(rig):
    rig.boot(A)
    measure(rig, "a", 1e-6)
    first = rig.enqueue("a", 1000)

    assert rig.turn() == {"w1": list(range(first, first + BATCH_RUNS))}


@pytest.mark.parametrize(("job", "seconds"), [("a", 1.0), ("alone", 1e-6)])
def test_slow_and_at_most_once_runs_go_one_at_a_time(rig, job, seconds):
    rig.boot(A, ALONE)
    measure(rig, job, seconds)
    first = rig.enqueue(job, 5)

    assert rig.turn() == {"w1": [first]}


def test_runs_of_unknown_length_are_spread_over_the_idle_workers(rig):
    rig.boot(A, workers=3)
    rig.enqueue("a", 3)

    assert rig.turn() == {"w1": [1], "w2": [2], "w3": [3]}


@pytest.mark.parametrize(("seconds", "batch"), [(1e-6, 100), (3600.0, 1)])
def test_a_new_job_is_expected_to_take_as_long_as_other_new_ones_did(rig, seconds, batch):
    rig.boot(A, B)
    measure(rig, "a", seconds)
    rig.enqueue("b", 100)

    assert len(rig.turn()["w1"]) == batch


def test_runs_that_take_no_time_at_all_are_still_batched(rig):
    rig.boot(A)
    measure(rig, "a", 1.0)
    for _ in range(1050):
        rig.core.dispatcher.durations.measure("a", 0.0)
    rig.enqueue("a", 5)

    assert len(rig.turn()["w1"]) == 5


def test_a_backlog_is_what_a_free_worker_could_take(rig):
    rig.boot(A, B, workers=0)
    rig.add_worker("only_a", jobs=["a"])
    measure(rig, "a", 1.0)
    rig.enqueue("b")
    rig.enqueue("a")
    rig.turn()
    assert not rig.core.dispatcher.has_backlog

    rig.enqueue("a")
    rig.turn()
    assert rig.core.dispatcher.has_backlog


def test_large_arguments_keep_a_batch_small(rig):
    rig.boot(A)
    measure(rig, "a", 1e-6)
    rig.enqueue("a", 20, call=bytes(600_000))

    assert len(rig.turn()["w1"]) == 2


def test_a_run_goes_only_to_a_worker_with_its_job_and_its_queue(rig):
    rig.boot(A, B, workers=0)
    rig.add_worker("only_b", jobs=["b"])
    rig.add_worker("mailer", queues=["mail"])
    stranded, of_b, mail = rig.enqueue("a"), rig.enqueue("b"), rig.enqueue("a", queue="mail")

    assert rig.turn() == {"only_b": [of_b], "mailer": [mail]}
    rig.add_worker("general")
    assert rig.turn() == {"general": [stranded]}


def test_a_draining_worker_gets_nothing(rig):
    rig.boot(A)
    rig.core.worker_events.observe(rig.worker("w1"), messages.WorkerDraining("w1@pool"))
    rig.enqueue("a")

    assert rig.turn() == {}


@pytest.mark.parametrize("scope", [{"job": "a"}, {"queue": "held"}])
def test_a_pause_holds_its_own_runs_and_no_others(rig, scope):
    rig.boot(A, B)
    rig.core.job_admin.set_paused(SetPaused(True, **scope))
    held, free = rig.enqueue("a", queue="held"), rig.enqueue("b")

    assert rig.work_off() == [free]
    rig.core.job_admin.set_paused(SetPaused(False, **scope))
    assert rig.work_off() == [held]


def test_async_runs_leave_a_worker_free_for_sync_ones(rig):
    rig.boot(A, AWAITS, workers=2)
    rig.enqueue("awaits", 3)

    assert rig.turn() == {"w1": [1, 2, 3]}


def test_the_last_idle_worker_takes_async_runs_while_the_other_is_left_to_drain(rig):
    rig.boot(A, B, AWAITS)
    rig.enqueue("awaits")
    rig.turn()
    rig.add_worker("w2", jobs=["a", "awaits"])
    rig.enqueue("b", priority=1)
    waiting = rig.enqueue("awaits")

    assert rig.turn() == {"w2": [waiting]}


def test_the_free_worker_takes_what_the_others_have_no_room_for(rig):
    rig.boot(A, AWAITS, workers=2)
    rig.enqueue("awaits", 7)

    assert rig.turn() == {"w1": [1, 2, 3], "w2": [4, 5, 6]}


def test_a_stream_of_shared_runs_cannot_starve_one_that_needs_the_worker(rig):
    rig.boot(AWAITS, ALONE)
    first = rig.enqueue("awaits")
    rig.turn()
    alone = rig.enqueue("alone")
    rig.enqueue("awaits", 5)

    assert rig.turn() == {}
    rig.end(first)
    assert rig.turn() == {"w1": [alone]}


def test_a_returned_run_keeps_its_place_and_is_charged_no_attempt(rig):
    rig.boot(A)
    rig.enqueue("a", 3)
    rig.turn()
    rig.enqueue("a")

    rig.give_back(2, 3)
    rig.end(1)

    assert rig.work_off() == [2, 3, 4]
    assert rig.status(2).attempts == 1


def test_a_delayed_run_starts_at_its_time_even_if_the_clock_is_set_back(rig):
    rig.boot(A)
    run = rig.enqueue("a", delay=60)
    rig.clock.wall -= 3600
    rig.core.set_back(3600)

    assert rig.turn(after=59) == {}
    assert rig.wait() == 1
    assert rig.turn(after=1) == {"w1": [run]}


def test_a_run_of_a_batch_is_said_to_start_only_when_its_worker_reaches_it(rig):
    def started():
        changes = rig.core.transitions.changes
        return [run.id for change in changes if change.milestone == "started" for run in change.runs]

    rig.boot(A)
    measure(rig, "a", 1e-6)
    rig.enqueue("a", 5)
    assert rig.turn() == {"w1": [2, 3, 4, 5, 6]}
    assert started() == [1, 2]

    rig.give_back(5, 6)
    rig.end(2, 3)
    rig.turn()
    assert started() == [1, 2, 3, 4]

    rig.end(4)
    rig.work_off()
    assert started() == [1, 2, 3, 4, 5, 6]
