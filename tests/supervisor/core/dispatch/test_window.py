"""A worker that executes runs side by side is sent a window of them, and more when it has taken them up."""

from sched_protocol.jobs import JobSpec
from sched_protocol.pool import messages
from sched_supervisor.core.state.workers import CONFIRMATION_SECONDS, WINDOW_BYTES, WINDOW_RUNS

WORKER = "w@pool"


def boot(rig, confirms=True):
    rig.boot(JobSpec("awaits", sharing="async"), workers=0)
    profile = messages.WorkerStarted(WORKER, 1, "host", 0.0, None, [], 1, 100_000, confirms)
    for event in profile, messages.WorkerReady(WORKER, frozenset({"awaits"})):
        rig.core.worker_events.observe(rig.worker("w"), event)


def sent(rig):
    return [(len(command.tasks), command.confirm) for command in rig.core.dispatcher.dispatch()]


def confirm(rig):
    rig.core.worker_events.observe(rig.worker("w"), messages.TasksTaken(WORKER))


def test_a_window_is_bounded_in_runs(rig):
    boot(rig)
    rig.enqueue("awaits", WINDOW_RUNS + 5)

    assert (sent(rig), sent(rig)) == ([(WINDOW_RUNS, True)], [])
    confirm(rig)
    assert sent(rig) == [(5, False)]


def test_a_window_is_bounded_in_bytes(rig):
    boot(rig)
    rig.enqueue("awaits", 3, call=bytes(WINDOW_BYTES // 2))

    assert (sent(rig), sent(rig)) == ([(2, True)], [])
    confirm(rig)
    assert sent(rig) == [(1, False)]


def test_a_worker_that_has_given_all_back_needs_no_confirmation(rig):
    boot(rig)
    run = rig.enqueue("awaits", call=bytes(WINDOW_BYTES))
    assert sent(rig) == [(1, True)]

    rig.give_back(run)

    assert sent(rig) == [(1, True)]


def test_snapshots_do_not_widen_the_window_of_a_frozen_worker(rig):
    def call_the_roll(unconfirmed):
        held = [(run, 1) for run in rig.worker("w").runs]
        rig.core.worker_events.reconcile(
            "pool", messages.PoolSnapshot({WORKER: held}, (WORKER,), unconfirmed)
        )

    boot(rig)
    rig.enqueue("awaits", 10)
    assert sent(rig) == [(10, False)]
    rig.enqueue("awaits", 10)

    call_the_roll(unconfirmed=())
    assert sent(rig) == [(1, True)]
    call_the_roll(unconfirmed=(WORKER,))
    assert sent(rig) == []


def test_a_pool_that_cannot_confirm_is_never_asked_to(rig):
    boot(rig, confirms=False)
    rig.enqueue("awaits", 2 * WINDOW_RUNS)

    assert sent(rig) == [(2 * WINDOW_RUNS, False)]


def test_the_worker_that_is_kept_for_sync_jobs_takes_async_runs_only_if_a_confirmation_is_overdue(rig):
    rig.boot(JobSpec("awaits", sharing="async"), JobSpec("plain"), workers=0)
    for worker in rig.worker("w"), rig.worker("spare"):
        rig.core.worker_events.observe(
            worker, messages.WorkerStarted(worker.id, 1, "host", 0.0, None, [], 1, 100, True)
        )
        rig.core.worker_events.observe(
            worker, messages.WorkerReady(worker.id, frozenset({"awaits", "plain"}))
        )
    first = rig.enqueue("awaits", 3, call=bytes(WINDOW_BYTES))

    assert rig.turn() == {"w": [first]}
    confirm(rig)
    assert rig.turn(after=CONFIRMATION_SECONDS) == {"w": [first + 1]}
    assert rig.turn(after=CONFIRMATION_SECONDS / 2) == {}
    assert rig.turn(after=CONFIRMATION_SECONDS / 2) == {"spare": [first + 2]}
