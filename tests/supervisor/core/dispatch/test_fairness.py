"""Priority goes first, then slots, and then jobs and limit keys share the workers' time."""

import sys
from collections import Counter
from itertools import pairwise

import pytest

from sched_protocol.jobs import JobSpec, SharedLimit
from sched_protocol.pool import messages
from sched_protocol.schedules import Every
from sched_supervisor.core.queries.explanation import explain
from sched_supervisor.core.state.shares import SLOTS_FIRST_SECONDS
from tests.supervisor.core.dispatch.load import Load, shares
from tests.supervisor.core.rig import Rig

A, B = JobSpec("a"), JobSpec("b")
TICK = JobSpec("tick", Every(1.0))


def boot(rig, *specs, **settings):
    """The rig's workers never hand a batch back, so they are given none."""
    rig.boot(*specs, batch_runs=1, **settings)


@pytest.mark.parametrize("backlog", ["a", "tick"])
def test_every_slot_runs_behind_a_backlog_even_of_its_own_job(either_rig, backlog):
    boot(either_rig, A, TICK, workers=2)
    either_rig.enqueue(backlog, 2000)
    either_rig.restart()
    either_rig.add_worker("w1")

    Load(either_rig, a=0.05, tick=0.05).work(3.5)

    slots = either_rig.store.runs.get(range(2001, 2010))
    assert [(run.schedule, run.stage) for run in slots] == [("", "succeeded")] * 3


def test_a_restart_still_tells_a_jobs_slot_from_its_backlog(either_rig):
    boot(either_rig, TICK, workers=0)
    either_rig.enqueue("tick", 5)
    either_rig.turn(after=1)
    either_rig.restart()
    either_rig.add_worker("w1")

    assert either_rig.work_off() == [6, 1, 2, 3, 4, 5]


def test_a_higher_priority_goes_before_a_slot_and_before_any_debt(rig):
    boot(rig, A, B, TICK)
    load = Load(rig, a=1.0, b=0.1, tick=0.1)
    rig.enqueue("b", 100)
    rig.enqueue("a", 5, priority=1)

    assert [start.job for start in load.work(5.05)] == [*"aaaaa", "tick"]


def test_slots_that_fall_due_together_all_go_before_the_backlog(rig):
    boot(rig, A, *(JobSpec(f"s{number}", Every(10.0)) for number in range(30)))
    load = Load(rig, a=0.05, **{f"s{number}": 0.05 for number in range(30)})
    rig.enqueue("a", 1000)
    load.work(10)

    assert "a" not in [start.job for start in load.work(1.45)]


@pytest.mark.parametrize(("slot", "queued"), [(0.1, 0.1), (0.1, 1.0), (1.0, 0.05)])
@pytest.mark.parametrize("overlap", ["queue", "allow"])
def test_slots_that_fill_the_workers_leave_the_queue_a_fifth_of_the_time(rig, slot, queued, overlap):
    boot(rig, A, JobSpec("busy", Every(slot / 2), overlap=overlap))
    load = Load(rig, a=queued, busy=slot)
    rig.enqueue("a", 1000)
    load.work(SLOTS_FIRST_SECONDS + 10 * slot)

    assert shares(load.work(40), "job")["a"] == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("workers", [1, 4])
def test_jobs_share_the_time_whatever_their_runs_take_and_however_many_keys_they_have(rig, workers):
    boot(rig, A, B, JobSpec("c"), workers=workers)
    for key in range(300):
        rig.enqueue("a", limit_key=str(key))
    rig.enqueue("b", 2000)
    rig.enqueue("c", 100)

    starts = Load(rig, a=0.1, b=0.02, c=0.5).work(40 / workers)

    assert shares(starts, "job") == pytest.approx(dict.fromkeys("abc", 1 / 3), abs=0.04)


def test_a_jobs_keys_share_its_time_and_each_goes_oldest_first(rig):
    boot(rig, A, workers=2)
    for key in "slow", "quick":
        rig.enqueue("a", 1000, limit_key=key)

    starts = Load(rig, slow=0.5, quick=0.02).work(15)

    assert shares(starts, "key") == pytest.approx({"slow": 0.5, "quick": 0.5}, abs=0.07)
    quick = [start.run for start in starts if start.key == "quick"]
    assert quick == sorted(quick)


@pytest.mark.parametrize(("jobs", "keys"), [(1, 1), (40, 1), (1, 40)])
def test_a_quiet_key_waits_for_one_run_at_most(rig, jobs, keys):
    names = [f"job{number}" for number in range(jobs)]
    boot(rig, *map(JobSpec, names))
    for name in names:
        for key in range(keys):
            rig.enqueue(name, 100, limit_key=f"noisy{key}")
    load = Load(rig, **dict.fromkeys(names, 0.05))
    load.work(3)

    for number in range(8):
        assert load.starts_before(rig.enqueue(names[number % jobs], limit_key=f"quiet{number}")) <= 1
        load.work(0.33)


def test_a_stream_of_new_keys_does_not_starve_an_old_one(rig):
    boot(rig, A)
    load = Load(rig, a=0.1)
    rig.enqueue("a", 100, limit_key="old")
    for number in range(100):
        rig.enqueue("a", limit_key=str(number))
        load.work(0.1)

    assert shares(load.starts[50:], "key")["old"] >= 0.04


def test_a_key_cannot_shed_its_debt_by_enqueueing_one_run_at_a_time(rig):
    boot(rig, A)
    load = Load(rig, a=0.1, sly=1.0)
    rig.enqueue("a", 1000, limit_key="honest")
    for _ in range(15):
        load.starts_before(rig.enqueue("a", limit_key="sly"))

    assert shares(load.starts, "key")["sly"] == pytest.approx(0.5, abs=0.1)


def test_time_that_nobody_else_wanted_is_not_owed(rig):
    boot(rig, A, B)
    load = Load(rig, a=100.0, b=0.1)
    rig.enqueue("a", 2)
    load.work(201)
    rig.enqueue("b", 1000)

    assert load.starts_before(rig.enqueue("a")) <= 1


def test_a_busy_pool_does_not_upset_the_shares_of_another(rig):
    boot(rig, A, B, workers=0)
    rig.add_worker("small", queues=["small"])
    for number in range(5):
        rig.add_worker(f"large{number}", queues=["large"])
    rig.enqueue("a", 1000, queue="large", limit_key="large")
    rig.enqueue("a", 100, queue="small")
    rig.enqueue("b", 1000, queue="small")

    starts = [start for start in Load(rig, a=1.0, b=0.1).work(40) if not start.key]

    assert shares(starts, "job")["a"] == pytest.approx(0.5, abs=0.05)


def test_one_worker_serves_both_an_async_backlog_at_full_width_and_a_sync_one(rig):
    boot(rig, A, JobSpec("awaits", sharing="async"))
    rig.enqueue("awaits", 1000)
    rig.enqueue("a", 1000)

    starts = Load(rig, a=0.1, awaits=1.0).work(40)

    side_by_side = Counter(start.at for start in starts if start.job == "awaits")
    assert set(side_by_side.values()) == {3}
    assert 10 <= len(side_by_side) <= 30


@pytest.mark.parametrize(("keys", "concurrency", "width"), [(1, None, 20), (100, None, 20), (1, 2, 2)])
def test_an_async_job_has_half_of_one_worker_however_many_places_it_fills(rig, keys, concurrency, width):
    boot(rig, A, JobSpec("awaits", sharing="async", concurrency=concurrency))
    rig.worker("w1").profile.async_limit = 20
    for key in range(keys):
        rig.enqueue("awaits", 1000 // keys, limit_key=str(key))
    rig.enqueue("a", 1000)

    starts = Counter(start.job for start in Load(rig, a=0.1, awaits=1.0).work(30))

    assert (starts["a"] * 0.1, starts["awaits"] / width) == pytest.approx((15, 15), abs=2)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_worker_is_emptied_for_a_slot_behind_a_backlog_of_long_async_runs(rig, workers):
    boot(rig, JobSpec("tick", Every(100.0)), JobSpec("awaits", sharing="async"), workers=workers)
    lengths = {f"key{number}": 200.0 + 37 * number for number in range(5)}
    for key in lengths:
        rig.enqueue("awaits", 100, limit_key=key)

    starts = Load(rig, tick=0.1, **lengths).work(3000)

    ticks = [0, *(start.at for start in starts if start.job == "tick"), 3000]
    assert max(later - earlier for earlier, later in pairwise(ticks)) < 2 * max(lengths.values())


def test_no_worker_is_emptied_behind_a_run_that_may_never_end(rig):
    boot(rig, A, JobSpec("awaits", sharing="async"))
    rig.enqueue("awaits", 2)
    rig.turn()
    rig.end(2)
    rig.enqueue("a", priority=1)
    short = rig.enqueue("awaits")

    assert (rig.turn(after=59), rig.turn(after=2)) == ({}, {"w1": [short]})


def replace_worker(rig, old, new, generation=0):
    """The new one takes a second to boot."""
    worker = rig.worker(new)
    started = messages.WorkerStarted(worker.id, 1, "host", 0, None, [], 1, 3, generation=generation)
    rig.core.worker_events.observe(worker, started)
    rig.clock.monotonic += 1
    rig.core.worker_events.observe(worker, messages.WorkerReady(worker.id, frozenset("ab")))
    rig.core.worker_events.observe(rig.worker(old), messages.WorkerDraining(rig.worker(old).id))


@pytest.mark.parametrize("is_told_first", [True, False])
@pytest.mark.parametrize(("generation", "runs_ahead"), [(0, 10), (1, 1)], ids=["spoiled", "reloaded"])
def test_a_run_pays_for_a_boot_if_its_worker_must_be_replaced(rig, is_told_first, generation, runs_ahead):
    boot(rig, A, B)
    first = rig.enqueue("a", 2)
    rig.enqueue("b", 100)
    assert rig.turn() == {"w1": [first]}

    if not is_told_first:
        rig.end(first, took=0.01)
    replace_worker(rig, "w1", "w2", generation)
    if is_told_first:
        rig.end(first, took=0.01)

    assert Load(rig, a=0.01, b=0.11).starts_before(first + 1) == runs_ahead


@pytest.mark.parametrize("ending", ["crashed", "timed_out"])
def test_a_run_pays_for_a_boot_if_its_worker_dies_of_it(rig, ending):
    boot(rig, JobSpec("a", on_crash="fail"), B)
    first = rig.enqueue("a", 2)
    rig.enqueue("b", 100)
    assert rig.turn() == {"w1": [first]}
    rig.core.limits.crash_loops.boot_seconds = 1.0

    rig.end(first, ending=ending, took=0.01)
    rig.core.worker_events.observe(rig.worker("w1"), messages.WorkerGone(rig.worker("w1").id))
    rig.add_worker("w2")

    assert Load(rig, a=0.01, b=0.11).starts_before(first + 1) == 10


def test_slots_go_first_at_a_limit_and_cannot_keep_it_to_themselves(rig):
    boot(rig, B, JobSpec("busy", Every(1.0), overlap="queue", concurrency=1), workers=3)
    load = Load(rig, b=0.3, busy=2.0)
    rig.enqueue("b", 1000)
    load.work(5)
    first = rig.enqueue("busy", 100)

    are_slots = [not first <= start.run < first + 100 for start in load.work(40) if start.job == "busy"]

    assert 7 <= are_slots.count(False) <= 10 <= are_slots.count(True)


def calls_for_each_run(many, varied):
    """It counts the calls of Python functions, which unlike a time is the same on every machine."""
    rig = Rig()
    limits = (SharedLimit("shared", concurrency=1),) if varied == "jobs behind a limit" else ()
    names = [f"job{number}" for number in range(many if varied.startswith("jobs") else 1)]
    boot(rig, *(JobSpec(name, limits=limits) for name in names), workers=2)
    for number in range(many):
        options = {varied: str(number)} if len(names) == 1 else {}
        rig.enqueue(names[number % len(names)], max(2, 300 // many), **options)
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    for number in range(110):
        sys.setprofile(count if number >= 10 else None)
        try:
            rig.end(*(run for runs in rig.turn().values() for run in runs))
        finally:
            sys.setprofile(None)
    rig.store.close()
    return calls


@pytest.mark.parametrize("varied", ["limit_key", "queue", "jobs", "jobs behind a limit"])
def test_choosing_a_run_takes_as_many_steps_among_thousands_as_among_ten(varied):
    assert calls_for_each_run(2000, varied) < 1.2 * calls_for_each_run(10, varied)


def test_a_run_that_comes_back_without_starting_costs_its_job_nothing(rig):
    boot(rig, A, B)
    rig.enqueue("a")
    rig.work_off(took=600)
    returned = rig.enqueue("a")
    rig.enqueue("b", 1000)
    assert rig.turn() == {"w1": [returned]}

    rig.give_back(returned)

    assert Load(rig, a=1.0, b=0.1).starts_before(returned) <= 1


@pytest.mark.parametrize("priority", [0, 1])
def test_why_tells_a_busy_worker_from_a_backlog_of_a_higher_priority(rig, priority):
    boot(rig, A, B)
    rig.enqueue("a", 1000, priority=priority)
    rig.turn()
    rig.enqueue("b")

    holds = explain(rig.core, "b").holds

    assert ["higher priority" in hold for hold in holds] == ([False, True] if priority else [False])
