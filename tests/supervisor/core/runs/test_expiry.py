"""A run that has not started by its expiry is cancelled, wherever it waits."""

from math import inf

import pytest

from sched_protocol.jobs import JobSpec, Rate, RetryPolicy
from sched_supervisor.core.clock import Now
from sched_supervisor.core.queries.explanation import explain
from sched_supervisor.core.state import expiry
from sched_supervisor.core.state.catalog import EVERYTHING
from tests.supervisor.core.rig import START

REMIND = JobSpec("remind")


def test_a_run_expires_in_every_queued_stage_and_across_a_restart(either_rig):
    rig = either_rig
    rig.boot(REMIND)
    held = rig.enqueue("remind", expires_in=10)
    rig.turn()
    rig.end(held, ending="unfit")
    rig.core.catalog.set_paused(EVERYTHING, True)
    parent = rig.enqueue("remind")
    ways = [{}, {"delay": 60}, {"after": (parent,)}]
    runs = [held, *(rig.enqueue("remind", expires_at=START + 10, **way) for way in ways)]
    rig.restart()
    rig.turn(after=9)
    assert rig.states(*runs) == ["queued"] * 4
    assert rig.wait() == 1

    rig.turn(after=1)

    endings = {(status.state, status.reason, status.error) for status in map(rig.status, runs)}
    assert endings == {("cancelled", "expired", "it expired before it could start")}
    assert rig.states(parent) == ["queued"]


@pytest.mark.parametrize("limit", [{"concurrency": 1}, {"rate": Rate(1, 60)}])
def test_a_run_expires_behind_a_limit(rig, limit):
    rig.boot(JobSpec("remind", **limit), workers=2)
    first = rig.enqueue("remind", 2, expires_in=10)
    rig.turn()
    rig.turn(after=10)
    assert rig.states(first, first + 1) == ["running", "cancelled"]


def test_a_run_that_is_taken_back_from_a_batch_after_its_expiry_does_not_start(rig):
    rig.boot(REMIND)
    first = rig.enqueue("remind", 2, expires_in=10)
    assert rig.turn() == {"w1": [first, first + 1]}
    rig.turn(after=10)
    rig.give_back(first + 1)
    rig.end(first)

    assert rig.turn() == {}
    assert (rig.status(first).state, rig.status(first + 1).reason) == ("succeeded", "expired")


@pytest.mark.parametrize("ending", ["raised", "crashed", "deferred"])
def test_a_run_that_started_in_time_is_seen_through(rig, ending):
    rig.boot(JobSpec("remind", retry=RetryPolicy(attempts=2)))
    run = rig.enqueue("remind", expires_in=10)
    rig.turn()
    rig.turn(after=20)
    rig.end(run, ending=ending)
    assert rig.turn(after=20) == {"w1": [run]}
    assert rig.wait() == inf


def test_the_time_in_an_inbox_counts(rig):
    rig.boot(REMIND)
    late, timely = (rig.enqueue("remind", age=age, expires_in=10) for age in (11, 9))
    assert rig.turn() == {"w1": [timely]}
    assert rig.status(late).reason == "expired"


def test_followers_are_cancelled_and_come_back_with_a_retry_and_no_handler_is_called(rig):
    rig.boot(JobSpec("remind", on_failure="sorry"), JobSpec("sorry"))
    run = rig.enqueue("remind", delay=60, expires_in=10)
    follower = rig.enqueue("remind", after=(run,))
    assert rig.turn(after=10) == {}
    assert rig.status(follower).reason == "parent_did_not_succeed"

    rig.change("retry", run)

    assert rig.work_off() == [run, follower]
    assert rig.status(run).expires_at is None


def test_a_retry_before_the_expiry_keeps_it(rig):
    rig.boot(REMIND, workers=0)
    run = rig.enqueue("remind", expires_in=10)
    rig.change("cancel", run)
    rig.restart()
    rig.change("retry", run)
    rig.turn(after=10)
    assert rig.status(run).reason == "expired"


@pytest.mark.parametrize("parent_fails_after", [1, 20])
def test_a_parents_retry_starts_no_follower_after_its_expiry(rig, parent_fails_after):
    rig.boot(REMIND)
    parent = rig.enqueue("remind")
    follower = rig.enqueue("remind", after=(parent,), expires_in=10)
    rig.turn()
    rig.turn(after=parent_fails_after)
    rig.end(parent, ending="raised")
    rig.turn()
    rig.turn(after=20)

    rig.change("retry", parent)

    assert rig.work_off() == [parent]
    assert rig.status(follower).reason == "expired"


def test_an_expired_run_gives_up_its_unique_key_at_once(rig):
    rig.boot(REMIND, workers=0)
    first = rig.enqueue("remind", unique="k", expires_in=10)
    rig.clock.move_to(Now(START + 10, 10))
    assert rig.enqueue("remind", unique="k") != first


def test_a_duration_keeps_its_length_and_a_datetime_its_time_when_the_clock_is_set_back(either_rig):
    rig = either_rig
    rig.boot(REMIND, workers=0)
    runs = rig.enqueue("remind", expires_in=10), rig.enqueue("remind", expires_at=START + 10)
    rig.core.set_back(rig.clock.move_to(Now(START - 100, 0.0)))
    rig.turn(after=10)
    assert rig.states(*runs) == ["cancelled", "queued"]
    rig.turn(after=100)
    assert rig.states(*runs) == ["cancelled", "cancelled"]


def test_while_many_are_being_cancelled_none_of_them_starts_and_other_runs_do(either_rig, monkeypatch):
    monkeypatch.setattr(expiry, "_CHUNK", 10)
    rig = either_rig
    rig.boot(REMIND, workers=0, batch_runs=4)
    rig.enqueue("remind", 300, expires_in=10, limit_key="noisy")
    fresh = [rig.enqueue("remind", limit_key="calm")]
    for _ in range(2):
        rig.enqueue("remind", expires_in=20, limit_key="mixed")
        fresh.append(rig.enqueue("remind", limit_key="mixed"))
    last = rig.enqueue("remind", limit_key="noisy")
    rig.clock.move_to(Now(START + 20, 20))
    rig.add_worker("w1")

    started = []
    cancelled = 0
    while rig.wait() <= 0:
        for runs in rig.turn().values():
            rig.end(*runs, took=0.001)
            started += runs
        before, cancelled = cancelled, rig.store.runs.counts.by_stage["cancelled"]
        assert cancelled - before < 50
        assert cancelled < 200 or set(fresh) <= set(started)

    assert sorted(started + rig.work_off()) == [*fresh, last]
    assert cancelled == 302


def test_why_tells_of_the_next_expiry(rig):
    rig.boot(REMIND)
    for seconds in 600, 90:
        rig.enqueue("remind", delay=3600, expires_in=seconds)
    assert explain(rig.core, "remind").holds[-1] == "Run 2 is cancelled unless it starts within 1m30s."


def test_a_run_that_was_in_a_batch_when_the_clock_was_set_back_still_expires(rig):
    rig.boot(REMIND)
    first = rig.enqueue("remind", 2, expires_in=10)
    rig.turn()
    rig.core.set_back(rig.clock.move_to(Now(START - 100, 0.0)))
    rig.give_back(first + 1)
    rig.turn(after=10)
    assert rig.status(first + 1).reason == "expired"
