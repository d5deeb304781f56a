"""Slots that fall in the previous run, and intervals that count from its end."""

import pytest

from sched_jobs import every
from sched_protocol.jobs import JobSpec, RetryPolicy


@pytest.mark.parametrize(
    ("overlap", "during", "after", "skipped"),
    [
        ("skip", [10], [10], [(20, 40, 3)]),
        ("queue", [10], [10, 20], [(30, 40, 2)]),
        ("allow", [10, 20, 30, 40], [10, 20, 30, 40], []),
    ],
)
def test_slots_in_a_long_run_follow_the_policy(rig, overlap, during, after, skipped):
    rig.slow = {"job"}
    rig.boot(JobSpec("job", every(10), overlap=overlap))
    rig.advance(45)
    assert rig.slots() == during
    rig.finish()
    assert rig.slots() == after
    assert rig.skipped() == [(*entry, f'run 1 had not finished (overlap="{overlap}")') for entry in skipped]


def test_an_enqueued_run_is_no_overlap(rig):
    rig.slow = {"job"}
    rig.boot(JobSpec("job", every(10)))
    rig.client.enqueue("job")
    rig.advance(10)
    assert len(rig.running) == 2


def test_a_run_that_a_kill_interrupted_is_not_joined_by_a_catch_up(rig):
    rig.slow = {"job"}
    rig.boot(JobSpec("job", every(10)))
    rig.advance(10)
    rig.restart(after=15)
    assert [(task.run, task.attempt) for task in rig.running] == [(1, 2)]
    assert [entry[:3] for entry in rig.skipped()] == [(20, 20, 1)]


def test_the_next_slot_replaces_a_waiting_retry(rig):
    rig.failing = {"job"}
    rig.boot(JobSpec("job", every(10), retry=RetryPolicy(attempts=5, backoff=60)))
    rig.advance(20)
    assert rig.slots() == [10, 20]
    assert [run.state for run in rig.client.runs()] == ["queued", "failed"]


def test_a_replaced_retry_fails_with_the_error_of_its_last_attempt(rig):
    rig.error_of = lambda task: f"OSError: run {task.run}"
    rig.boot(JobSpec("job", retry=RetryPolicy(attempts=5, backoff=60)))
    for name in "ab":
        rig.client.schedule("job", name, every(10))
    with rig.client.events(names="failed", timeout=0) as events:
        rig.advance(20)
        told = {event.run: event.data["error"] for event in events}
    stored = {run.id: run.error for run in rig.client.runs(state="failed")}
    assert told == stored == {1: "OSError: run 1", 2: "OSError: run 2"}


def test_cancelling_the_run_ahead_releases_the_one_that_waits(rig):
    rig.boot(JobSpec("job", every(10), overlap="queue"))
    rig.engine.pool.offer([])
    rig.advance(20)
    rig.client.cancel(1)
    rig.engine.pool.offer(["job"])
    rig.work()
    assert rig.slots() == [20]


@pytest.mark.parametrize("failing", [set(), {"job"}])
def test_after_finish_counts_from_the_end_of_each_run(rig, failing):
    rig.slow, rig.failing = {"job"}, failing
    rig.boot(JobSpec("job", every(10, after_finish=True)))
    rig.advance(47)
    rig.finish()
    rig.advance(30)
    assert (rig.slots(), rig.skipped()) == ([10, 57], [])


@pytest.mark.parametrize(("missed", "ran"), [("latest", [10, 105]), ("all", [10, 105]), ("skip", [100])])
def test_after_finish_makes_up_one_run_at_most(rig, missed, ran):
    rig.boot(JobSpec("job", every(10, after_finish=True), missed=missed))
    rig.restart(after=95)
    rig.advance(10)
    assert rig.slots() == ran


@pytest.mark.parametrize("overlap", ["skip", "queue", "allow"])
def test_after_finish_goes_on_after_an_edit_and_a_kill_in_mid_run(rig, overlap):
    rig.slow = {"job"}
    rig.boot(JobSpec("job", every(10, after_finish=True), overlap=overlap))
    rig.advance(10)
    rig.restart(JobSpec("job", every(20, after_finish=True), overlap=overlap))
    rig.advance(50)
    rig.slow = set()
    rig.finish()
    rig.advance(20)
    assert rig.slots()[-1] == 80
