import pytest

from sched_protocol.jobs import JobSpec
from sched_supervisor.core.retention.pruning import IDEMPOTENCY_SECONDS


@pytest.fixture(autouse=True)
def _booted(rig):
    rig.boot(JobSpec("a"), JobSpec("b"), keep_runs=2, keep_for=100)


def test_a_run_goes_only_when_it_is_both_old_and_beyond_its_jobs_latest(rig):
    rare, first = rig.enqueue("b"), rig.enqueue("a", 1200)
    rig.work_off(took=1e-6)

    rig.turn(after=90)
    assert rig.states(first) == ["succeeded"]
    rig.turn(after=90)
    kept = [run for run in range(1, first + 1200) if rig.status(run)]
    assert kept == [rare, first + 1198, first + 1199]


def test_queued_runs_and_enqueued_runs_that_failed_are_never_pruned(rig):
    rig.enqueue("a", 5)
    rig.work_off("raised")
    rig.enqueue("a", 5, delay=10_000)

    rig.turn(after=1000)

    assert rig.states(*range(1, 11)) == ["failed"] * 5 + ["queued"] * 5


def test_a_run_stays_for_as_long_as_it_holds_a_unique_key(rig):
    holder = rig.enqueue("a", unique="key", unique_for=500)
    rig.enqueue("a", 5)
    rig.work_off()

    rig.turn(after=400)

    assert rig.enqueue("a", unique="key") == holder
    assert rig.states(holder + 1) == [None]


@pytest.mark.parametrize("leap", [0, 10**8, -(10**8)], ids=["steady", "ahead", "back"])
@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_a_idempotency_is_kept_for_as_long_as_a_client_may_resend_whatever_the_clock_does(rig, leap, restart):
    request_id = int(rig.clock.wall * 1e9).to_bytes(8) + bytes(8)
    rig.turn(after=29)
    rig.store.idempotency.add(request_id, b"answer")
    rig.clock.wall += leap
    if restart:
        rig.restart()

    for _ in range(int(IDEMPOTENCY_SECONDS)):
        rig.turn(after=1)
    assert rig.store.idempotency.get(request_id) == b"answer"
    for _ in range(60):
        rig.turn(after=1)
    assert rig.store.idempotency.get(request_id) is None


def test_a_supervisor_that_was_frozen_for_long_still_has_its_idempotency(rig):
    rig.store.idempotency.add(b"request", b"answer")

    rig.turn(after=10 * IDEMPOTENCY_SECONDS)

    assert rig.store.idempotency.get(b"request") == b"answer"


def test_results_stay_until_no_run_that_could_read_them_is_left(rig):
    early = rig.enqueue("a", 5)
    rig.work_off()
    late = rig.enqueue("a", 5)
    parents = range(early, late + 5)
    follower = rig.enqueue("b", after=tuple(parents), delay=1000)
    rig.work_off()

    rig.turn(after=500)
    assert rig.states(*parents) == ["succeeded"] * 10
    assert rig.turn(after=500) == {"w1": [follower]}
    rig.end(follower, ending="raised")
    rig.turn(after=500)
    assert rig.states(*parents) == ["succeeded"] * 10
    rig.change("retry", follower)
    rig.work_off()
    rig.turn(after=500)
    assert rig.states(*parents) == [None] * 8 + ["succeeded"] * 2


def test_the_followers_of_a_failed_run_stay_for_its_retry_and_go_once_it_is_deleted(rig):
    parent = rig.enqueue("a")
    child = rig.enqueue("b", 5, after=(parent,))
    rig.enqueue("b", 5, after=(child,))
    followers = range(child, child + 10)
    rig.work_off("raised")

    rig.turn(after=500)
    assert rig.states(*followers) == ["cancelled"] * 10
    rig.change("delete", parent)
    rig.turn()
    rig.turn(after=500)
    assert rig.states(*followers) == ["cancelled"] + [None] * 8 + ["cancelled"]


def test_a_cancelled_run_stays_while_a_follower_could_be_retried_with_it(rig):
    parent = rig.enqueue("a")
    child = rig.enqueue("b", after=(parent,))
    rig.change("cancel", parent)
    rig.enqueue("a", 5)
    rig.work_off()
    rig.turn(after=500)

    rig.change("retry", parent)

    assert rig.work_off() == [parent, child]


def test_a_job_that_no_code_defines_is_forgotten_with_its_last_run(rig):
    run = rig.enqueue("unknown")

    rig.turn(after=60)
    assert rig.core.catalog.get("unknown")
    rig.change("delete", run)
    rig.turn(after=60)
    assert not rig.core.catalog.get("unknown")
