import pytest

from sched_protocol.jobs import JobSpec
from sched_supervisor.core.pruning import RECEIPT_SECONDS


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


def test_a_receipt_is_kept_for_as_long_as_a_client_may_resend(rig):
    rig.store.registry.add_receipt(b"token", b"answer", rig.clock.wall)

    rig.turn(after=RECEIPT_SECONDS - 1)
    assert rig.store.registry.receipt(b"token") == b"answer"
    rig.turn(after=60)
    assert rig.store.registry.receipt(b"token") is None


def test_a_job_that_no_code_defines_is_forgotten_with_its_last_run(rig):
    run = rig.enqueue("unknown")

    rig.turn(after=60)
    assert rig.core.catalog.get("unknown")
    rig.change("delete", run)
    rig.turn(after=60)
    assert not rig.core.catalog.get("unknown")
