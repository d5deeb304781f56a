"""Held runs are tried again whenever other code serves, and only then."""

from inspect import Parameter

from sched_protocol.jobs import JobSpec
from sched_protocol.pool import messages
from sched_protocol.requests import CHUNK
from sched_protocol.values import pack_call
from sched_supervisor.core.queries import health

JOB = JobSpec("job")
STRICTER = JobSpec("job", parameters=(("needed", int(Parameter.KEYWORD_ONLY), False),))


def add_worker(rig, name, generation):
    rig.add_worker(name)
    rig.worker(name).profile.generation = generation


def drain(rig, name):
    rig.core.worker_events.observe(rig.worker(name), messages.WorkerDraining(name))


def test_a_held_run_waits_through_a_recycled_worker_and_goes_to_new_code(rig):
    rig.boot(JOB)
    run = rig.enqueue("job")
    rig.work_off("unfit")
    drain(rig, "w1")
    assert rig.turn() == {}
    add_worker(rig, "w2", generation=0)
    assert rig.turn() == {}

    add_worker(rig, "w3", generation=1)
    drain(rig, "w2")

    assert rig.work_off() == [run]
    assert (rig.status(run).attempts, rig.status(run).error) == (1, None)


def test_a_run_that_old_code_refuses_after_the_deploy_goes_to_the_new(rig):
    rig.boot(JOB)
    run = rig.enqueue("job")
    rig.turn()
    add_worker(rig, "w2", generation=1)
    drain(rig, "w1")
    rig.turn()

    rig.end(run, ending="unfit")

    assert rig.turn() == {"w2": [run]}


def test_in_a_rolling_deploy_what_the_old_code_has_held_goes_on_when_that_leaves(rig):
    rig.boot(JOB)
    add_worker(rig, "w2", generation=1)
    run = rig.enqueue("job")
    rig.work_off("unfit")
    assert rig.turn(after=3600) == {}

    drain(rig, "w1")

    assert rig.turn() == {"w2": [run]}


def test_a_held_run_can_be_cancelled_keeps_its_key_and_its_followers_wait(rig):
    rig.boot(JOB)
    run = rig.enqueue("job", call=b"x", unique="key")
    follower = rig.enqueue("job", after=(run,))
    rig.work_off("unfit")
    assert (rig.states(run, follower), rig.enqueue("job", call=b"x", unique="key")) == (["queued"] * 2, run)

    rig.change("cancel", run)
    rig.turn()

    assert rig.states(run, follower) == ["cancelled"] * 2
    assert list(health.problems(rig.core)) == []


def test_many_delayed_runs_are_held_a_chunk_at_a_time_and_go_on_in_order(rig):
    rig.boot(JOB)
    first = rig.enqueue("job", 3 * CHUNK, call=pack_call((), {}), delay=10)
    rig.core.definitions.define(messages.JobsDefined("code", [STRICTER]), starting=False)

    rig.core.advance(None)
    assert rig.store.runs.counts.by_stage["held"] == CHUNK
    assert rig.turn(after=1) == rig.turn(after=60) == {}

    rig.core.definitions.define(messages.JobsDefined("code", [JOB]), starting=False)
    assert rig.work_off(took=0) == list(range(first, first + 3 * CHUNK))


def test_a_held_run_does_not_stand_in_for_another_call_with_its_key(rig):
    rig.boot(JOB)
    held = rig.enqueue("job", call=b"old", unique="key")
    rig.work_off("unfit")

    assert rig.work_off() == []
    assert [rig.enqueue("job", call=b"new", unique="key")] == rig.work_off() != [held]
