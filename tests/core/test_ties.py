"""Unique keys, and runs that follow others."""

import pytest

from sched_protocol.jobs import JobSpec, RetryPolicy


@pytest.fixture(autouse=True)
def _booted(rig):
    rig.boot(JobSpec("a"), JobSpec("b"), JobSpec("flaky", retry=RetryPolicy(attempts=2)))


def failed_chain(rig):
    parent = rig.enqueue("a")
    child = rig.enqueue("a", after=(parent,))
    rig.work_off("raised")
    return parent, child


def test_a_unique_key_is_held_for_each_job_while_its_run_is_queued(rig):
    first = rig.enqueue("a", unique="key")

    assert rig.enqueue("a", unique="key") == first
    assert rig.enqueue("b", unique="key") != first
    rig.turn()
    assert rig.enqueue("a", unique="key") != first


def test_unique_for_holds_the_key_through_a_restart_until_its_time(rig):
    first = rig.enqueue("a", unique="key", unique_for=60)
    rig.work_off()
    rig.restart()

    rig.turn(after=59)
    assert rig.enqueue("a", unique="key") == first
    rig.turn(after=1)
    assert rig.enqueue("a", unique="key") != first


def test_a_run_waits_for_every_parent_through_their_retries(rig):
    parents = rig.enqueue("flaky"), rig.enqueue("flaky", delay=100)
    child = rig.enqueue("a", after=parents, priority=9)

    assert rig.work_off("raised") == [parents[0]]
    assert rig.turn(after=2) == {"w1": [parents[0]]}
    rig.end(parents[0])
    assert rig.turn(after=100) == {"w1": [parents[1]]}
    rig.end(parents[1])
    assert rig.work_off() == [child]


def test_a_failure_cancels_the_whole_chain_in_its_own_turn(rig):
    runs = [rig.enqueue("a")]
    for _ in range(2000):
        runs.append(rig.enqueue("a", after=(runs[-1],)))

    rig.work_off("raised")

    assert rig.status(runs[1]).error == f"it was to follow run {runs[0]}, which failed"
    assert rig.status(runs[-1]).error == f"it was to follow run {runs[-2]}, which was cancelled"


def test_following_a_failed_run_cancels_at_once(rig):
    parent, _ = failed_chain(rig)

    assert rig.states(rig.enqueue("a", after=(parent,))) == ["cancelled"]


def test_a_retried_run_does_not_wait_for_a_parent_that_is_still_failed(rig):
    parent, child = failed_chain(rig)

    rig.change("retry", child)

    assert rig.status(child).error == f"it was to follow run {parent}, which failed"


def test_a_chain_that_is_retried_runs_in_order(rig):
    parent, child = failed_chain(rig)

    assert rig.change("retry", child, parent) == 2

    assert rig.turn() == {"w1": [parent]}
    rig.end(parent)
    assert rig.work_off() == [child]


def test_a_run_that_is_retried_after_its_parents_success_goes_at_once(rig):
    parent, child = failed_chain(rig)
    rig.change("retry", parent)
    assert rig.work_off() == [parent]

    rig.change("retry", child)

    assert rig.work_off() == [child]


def test_a_parent_that_fails_and_is_retried_in_one_turn_can_be_followed(rig):
    parent = rig.enqueue("a")
    rig.turn()
    rig.end(parent, ending="raised")

    rig.change("retry", parent)
    child = rig.enqueue("a", after=(parent,))

    assert rig.work_off() == [parent, child]


def test_deleting_a_queued_parent_cancels_its_followers(rig):
    parent = rig.enqueue("a")
    child = rig.enqueue("a", after=(parent,))

    rig.change("delete", parent)

    assert rig.turn() == {}
    assert rig.status(child).error == f"it was to follow run {parent}, which was deleted"


def test_a_parent_that_succeeds_and_is_deleted_in_one_turn_lets_its_followers_go(rig):
    parent = rig.enqueue("a")
    child = rig.enqueue("a", after=(parent,))
    rig.turn()
    rig.end(parent)

    rig.change("delete", parent)

    assert rig.work_off() == [child]
