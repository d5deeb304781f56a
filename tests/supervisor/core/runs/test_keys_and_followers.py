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


def test_a_failure_cancels_the_whole_chain(rig):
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


def test_retrying_a_failed_parent_revives_its_followers_and_theirs(rig):
    parent, child = failed_chain(rig)
    grandchild = rig.enqueue("a", after=(child,))

    assert rig.change("retry", parent) == 1

    assert rig.turn() == {"w1": [parent]}
    assert rig.states(child, grandchild) == ["queued", "queued"]
    assert (rig.status(child).error, rig.status(child).finished_at) == (None, None)
    rig.end(parent)
    assert rig.work_off() == [child, grandchild]


def test_retrying_a_cancelled_parent_revives_its_followers_with_their_delay(rig):
    parent = rig.enqueue("a")
    child = rig.enqueue("a", after=(parent,), delay=100)
    rig.change("cancel", parent)
    rig.turn()
    assert rig.states(child) == ["cancelled"]

    rig.change("retry", parent)

    assert rig.work_off() == [parent]
    assert rig.turn(after=100) == {"w1": [child]}


def test_a_follower_that_a_client_cancelled_stays_so_until_its_own_retry(rig):
    parent = rig.enqueue("a")
    child = rig.enqueue("a", after=(parent,))
    rig.change("cancel", child)
    rig.work_off("raised")

    rig.change("retry", parent)
    assert rig.work_off() == [parent]
    rig.change("retry", child)
    assert rig.work_off() == [child]


@pytest.mark.parametrize("ending", ["raised", "cancelled"])
def test_a_follower_that_a_client_cancels_after_its_parents_end_is_not_revived(rig, ending):
    parent = rig.enqueue("a")
    child = rig.enqueue("a", after=(parent,))
    rig.work_off(ending)

    rig.change("cancel", child)
    rig.change("retry", parent)

    assert rig.work_off() == [parent]


def test_a_follower_of_two_failed_runs_is_revived_only_by_the_retry_of_both(rig):
    first, second = rig.enqueue("a"), rig.enqueue("a")
    child = rig.enqueue("a", after=(first, second))
    rig.work_off("raised")

    rig.change("retry", second)
    assert rig.work_off() == [second]
    assert rig.status(child).error == f"it was to follow run {first}, which failed"
    rig.change("retry", first)
    assert rig.work_off() == [first, child]


def test_the_follower_of_a_deleted_run_goes_without_it_only_at_its_own_retry(rig):
    deleted, other = rig.enqueue("a"), rig.enqueue("a")
    child = rig.enqueue("a", after=(deleted, other))
    rig.change("delete", deleted)
    assert rig.work_off("raised") == [other]

    rig.change("retry", other)
    assert rig.work_off() == [other]
    rig.change("retry", child)
    assert rig.work_off() == [child]


def test_a_retry_in_the_middle_of_a_cascade_and_a_restart_leave_no_follower_behind(rig):
    parent = rig.enqueue("a")
    first = rig.enqueue("b", 3000, after=(parent,))
    rig.turn()
    rig.end(parent, ending="raised")
    rig.core.advance(None)
    assert 0 < rig.store.runs.counts.states("b")["cancelled"] < 3000

    rig.change("retry", parent)
    rig.restart()
    rig.add_worker("w1")

    assert rig.work_off(took=1e-6) == [parent, *range(first, first + 3000)]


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
