"""Debounced calls join their key's queued run, and no two runs of a key execute at once."""

import pytest

from sched_protocol.jobs import JobSpec, RetryPolicy
from sched_protocol.requests import ChangeRuns, Debounce, Selector
from sched_supervisor.core.clock import Now
from sched_supervisor.core.queries.explanation import explain
from tests.supervisor.core.rig import START

INDEX = JobSpec("index")


def call(rig, arguments=b"", age=0.0, **options):
    debounce = Debounce(5, 12, called_at=rig.clock.wall - age)
    return rig.enqueue("index", call=arguments, age=age, **{"unique": "k", "debounce": debounce} | options)


def due(rig, run):
    return rig.status(run).due_at.timestamp() - START


def test_each_call_restarts_the_quiet_period_up_to_the_longest_wait(either_rig):
    rig = either_rig
    rig.boot(INDEX)
    run = call(rig)
    for expected in 9, 12:
        assert rig.turn(after=4) == {}
        rig.restart()
        assert call(rig) == run
        assert due(rig, run) == expected
    rig.add_worker("w1")

    assert rig.turn(after=3.9) == {}
    assert rig.turn(after=0.1) == {"w1": [run]}


def test_keys_and_jobs_are_debounced_apart(rig):
    rig.boot(INDEX, JobSpec("other"))
    runs = [call(rig), call(rig, unique="j"), rig.enqueue("other", unique="k", debounce=Debounce(5, 12))]
    assert runs == [1, 2, 3]


def test_the_last_call_gives_the_arguments_and_the_options(either_rig):
    rig = either_rig
    rig.boot(INDEX)
    run = call(rig, b"a" * 5000, meta={"n": "1"}, expires_in=1)
    for arguments in b"small", b"b" * 4000, b"c" * 3000:
        call(rig, arguments, meta={"n": "2"}, queue="bulk", priority=3)
        assert rig.status(run).packed_call == arguments

    assert rig.turn(after=5) == {"w1": [run]}
    status = rig.status(run)
    assert (status.meta, status.queue, status.priority, status.expires_at) == ({"n": "2"}, "bulk", 3, None)
    rig.end(run)
    rig.store.commit()
    rig.store.reload()
    assert rig.store.runs.counts.by_job["index"] == {("bulk", "succeeded"): 1}
    assert 3000 < rig.store.runs.counts.sizes["index", "bulk", "succeeded"] < 3020


def test_a_run_behind_a_backlog_is_put_off_until_its_longest_wait_is_over(rig):
    rig.boot(INDEX, workers=0)
    run = call(rig, b"first")
    rig.turn(after=6)
    assert call(rig, b"second") == run
    rig.add_worker("w1")
    assert rig.turn() == {}
    rig.worker("w1").draining = True
    rig.turn(after=60)

    assert call(rig, b"third") == run
    rig.add_worker("w2")
    assert rig.turn() == {"w2": [run]}
    assert rig.status(run).packed_call == b"third"


@pytest.mark.parametrize("ending", ["succeeded", "raised", "cancelled"])
def test_a_call_during_the_run_makes_another_which_starts_after_its_end(either_rig, ending):
    rig = either_rig
    rig.boot(INDEX, workers=2)
    first = call(rig, b"old")
    rig.turn(after=5)
    second = call(rig, b"new")
    assert call(rig, b"newer") == second != first
    assert rig.turn(after=60) == {}
    assert rig.status(second).waiting_for == [first]

    rig.end(first, ending=ending)

    assert rig.work_off() == [second]
    assert [rig.status(run).packed_call for run in (first, second)] == [b"old", b"newer"]


@pytest.mark.parametrize("setback", ["crash", "taken back"])
def test_an_earlier_run_that_is_queued_again_still_goes_first(rig, setback):
    rig.boot(INDEX, workers=2)
    first = call(rig)
    rig.turn(after=5)
    second = call(rig, priority=9)
    rig.end(first, ending="crashed") if setback == "crash" else rig.give_back(first)

    assert [*rig.turn(after=5).values()] == [[first]]
    rig.end(first)
    assert rig.work_off() == [second]


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_a_run_waits_for_the_running_one_though_the_one_between_has_gone(rig, action):
    rig.boot(INDEX, workers=2)
    first = call(rig)
    rig.turn(after=5)
    for _ in range(2):
        rig.change(action, call(rig))
    last = call(rig)

    assert rig.turn(after=60) == {}
    rig.end(first)
    assert rig.work_off() == [last]


def test_a_call_joins_a_run_that_awaits_a_retry_with_fresh_retries(rig):
    rig.boot(JobSpec("index", retry=RetryPolicy(attempts=2, backoff=500)))
    run = call(rig, b"bad")
    rig.turn(after=5)
    rig.end(run, ending="raised")
    rig.turn(after=95)

    assert call(rig, b"good") == run
    assert (due(rig, run), rig.status(run).error) == (105, None)
    rig.turn(after=4)
    call(rig, b"good")
    rig.turn(after=4)
    call(rig, b"good")
    assert rig.turn(after=4) == {"w1": [run]}
    rig.end(run, ending="raised")
    assert rig.states(run) == ["queued"]


def test_a_call_mends_a_run_that_is_held_for_its_arguments(rig):
    rig.boot(INDEX)
    run = call(rig, b"unfit")
    rig.turn(after=5)
    rig.end(run, ending="unfit")

    assert call(rig, b"fit") == run
    assert rig.status(run).reason is None
    assert rig.turn(after=5) == {"w1": [run]}


def test_a_call_does_not_join_a_run_that_has_expired(rig):
    rig.boot(INDEX)
    first = call(rig, expires_in=1)
    rig.clock.move_to(Now(START + 2, 2))
    second = call(rig)
    rig.turn()
    assert rig.turn(after=5) == {"w1": [second]}
    assert rig.status(first).reason == "expired"


def test_a_call_joins_only_a_run_that_waits_for_its_parents(rig):
    rig.boot(INDEX, JobSpec("parent"), workers=2)
    mother, father = (rig.enqueue("parent", delay=delay) for delay in (100, 200))
    first = call(rig, after=(mother,))
    assert call(rig, after=(mother,)) == first
    second = call(rig, after=(father,))
    third = call(rig, after=(second,))

    assert rig.turn(after=50) == {}
    rig.clock.move_to(Now(START + 100, 100))
    assert rig.work_off() == [mother, first]
    rig.clock.move_to(Now(START + 200, 200))
    assert rig.work_off() == [father, second, third]


def test_a_call_is_not_lost_with_the_parent_of_an_earlier_call(rig):
    rig.boot(INDEX, JobSpec("parent"))
    parent = rig.enqueue("parent")
    first = call(rig, after=(parent,))
    last = call(rig, b"last")
    assert call(rig, b"last") == last
    rig.turn()
    rig.end(parent, ending="raised")

    assert rig.turn(after=5) == {"w1": [last]}
    assert rig.status(first).reason == "parent_did_not_succeed"


def test_a_call_does_not_take_over_the_run_of_another_limit_key(rig):
    rig.boot(INDEX)
    runs = [call(rig, tenant.encode(), limit_key=tenant) for tenant in ("acme", "globex")]
    assert call(rig, b"globex", limit_key="globex") == runs[1]
    rig.clock.move_to(Now(START + 5, 5))

    assert rig.work_off() == runs
    assert [rig.status(run).packed_call for run in runs] == [b"acme", b"globex"]


def test_a_retry_by_filter_leaves_out_the_runs_that_have_newer_arguments_after_them(either_rig):
    rig = either_rig
    rig.boot(INDEX)
    runs = []
    for options in {"limit_key": "other"}, {}, {}, {"unique": "j", "debounce": None}, {"unique": "j"}:
        runs.append(call(rig, **options))
        rig.clock.move_to(Now(rig.clock.wall + 5, rig.clock.monotonic + 5))
        rig.work_off(ending="raised")

    assert rig.core.run_admin.apply(ChangeRuns("retry", Selector(state="failed"))).count == 4
    assert rig.states(*runs) == ["queued", "failed", "queued", "queued", "queued"]
    assert rig.change("retry", runs[1]) == 1


def test_the_quiet_period_counts_from_a_call_that_waited_in_an_inbox(rig):
    rig.boot(INDEX)
    assert due(rig, call(rig, age=2)) == 3


def test_overdue_calls_that_several_turns_take_from_an_inbox_make_one_run(rig):
    rig.boot(INDEX)
    for age in 300, 200, 100:
        run = call(rig, b"%d" % age, age=age)
        assert rig.turn(after=0.25) == {}

    assert rig.turn(after=0.25) == {"w1": [run]}
    assert (run, rig.status(run).packed_call) == (1, b"100")


def test_a_call_that_was_overtaken_in_an_inbox_leaves_the_later_arguments(rig):
    rig.boot(INDEX)
    run = call(rig, b"later")
    assert call(rig, b"earlier", age=3) == run
    assert rig.status(run).packed_call == b"later"

    call(rig, b"from a slow clock", debounce=Debounce(5, 12, called_at=START - 60))
    assert rig.status(run).packed_call == b"from a slow clock"


def test_both_waits_keep_their_length_when_the_clock_is_set_back(rig):
    rig.boot(INDEX)
    run = call(rig)
    rig.core.set_back(rig.clock.move_to(Now(START - 3600, 0.0)))
    for _ in range(2):
        assert rig.turn(after=4) == {}
        call(rig)

    assert rig.turn(after=4) == {"w1": [run]}


def test_why_tells_of_the_quiet_period_and_of_the_run_ahead(rig):
    rig.boot(INDEX)
    call(rig)
    rig.turn(after=2)
    assert explain(rig.core, "index").holds == [
        "Run 1 (key k) is debounced: it is due in 3s if no more enqueues come, and in 10s at the latest."
    ]
    rig.turn(after=3)
    call(rig)
    assert (
        explain(rig.core, "index").holds[-1]
        == "Run 2 (key k) waits for run 1, which has the same key, to finish."
    )
