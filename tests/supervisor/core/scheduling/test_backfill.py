"""A backfill makes up the slots of a past range. The clock starts at noon on a Monday."""

from datetime import UTC, datetime

import pytest

from sched_jobs import InvalidRequest, UnknownJob, daily, every, weekends
from sched_protocol.durations import DAY, HOUR
from sched_protocol.jobs import JobSpec
from sched_protocol.pool.messages import Outcome
from sched_protocol.requests import CHUNK, Backfill
from tests.supervisor.core.scheduling.rig import NOON

WORKING_DAYS = daily("12:00", "UTC", skip=weekends(), jitter="1h")


def at(seconds):
    return datetime.fromtimestamp(NOON + seconds, UTC)


def test_the_slots_run_in_order_and_one_at_a_time_across_a_failure_and_a_restart(rig):
    rig.boot(JobSpec("job", WORKING_DAYS))
    rig.slow.add("job")
    made = rig.client.backfill("job", at(-4 * DAY), at(0))
    rig.work()
    assert [slot.at for slot in made] == [at(-4 * DAY), at(-3 * DAY), at(0)]
    assert [task.run for task in rig.running] == [made[0].run]

    rig.failing.add("job")
    rig.finish()
    rig.failing.clear()
    rig.slow.clear()
    rig.restart()
    rig.advance("1m")
    assert [rig.client.show(slot.run).state for slot in made] == ["failed", "succeeded", "succeeded"]
    assert rig.slots() == sorted(rig.slots())
    assert rig.client.next("job", 1) == [at(DAY)]


@pytest.mark.parametrize(("overlap", "running"), [("skip", 1), ("allow", 4)])
def test_the_runs_wait_for_a_running_slot_unless_overlap_is_allowed(rig, overlap, running):
    rig.boot(JobSpec("job", every("1h"), overlap=overlap))
    rig.slow.add("job")
    rig.advance("1h")
    rig.client.backfill("job", at(-3 * HOUR), at(-HOUR))
    rig.work()

    assert len(rig.running) == running


def test_a_dry_run_queues_nothing_and_the_range_stops_at_the_present(rig):
    rig.boot(JobSpec("job", every("1h")))
    slots = rig.client.backfill("job", at(-HOUR), at(DAY), dry_run=True)

    assert ([(slot.at, slot.run) for slot in slots], rig.client.runs()) == (
        [(at(-HOUR), None), (at(0), None)],
        [],
    )


def test_a_stored_schedule_gives_its_arguments_and_options(rig):
    rig.boot(JobSpec("job"))
    rig.client.using(queue="bulk", expires="1m").schedule("job", 7, WORKING_DAYS, args=(7,))
    for schedule in (None, 7):
        [slot] = rig.client.backfill("job", at(-3 * DAY), at(-DAY), schedule=schedule)
        run = rig.client.show(slot.run)
        assert (run.schedule, run.args, run.queue, run.scheduled_for) == ("7", (7,), "bulk", at(-3 * DAY))
        rig.work()
        assert rig.client.show(slot.run).state == "succeeded"


def test_a_long_range_goes_a_chunk_at_a_time_with_no_slot_twice(rig):
    rig.boot(JobSpec("job", every("100ms")))
    assert len(rig.client.request(Backfill("job", NOON - 120, NOON, dry_run=True)).slots) == CHUNK
    made = rig.client.backfill("job", at(-120), at(0))

    assert [slot.at for slot in made] == [at(number / 10) for number in range(-1200, 1)]
    assert [slot.run for slot in made] == list(range(1, 1202))


def test_large_arguments_make_the_chunks_smaller(rig):
    rig.boot(JobSpec("job"))
    rig.client.schedule("job", "large", every("1s"), args=(bytes(2**20),))
    assert len(rig.client.request(Backfill("job", NOON - 120, NOON, dry_run=True)).slots) == 15


@pytest.mark.parametrize(
    ("job", "start", "end", "schedule", "message"),
    [
        ("often", -DAY, 0, None, "86,401 slots, and the limit is 10,000"),
        ("often", 0, -1, None, "ends before it starts"),
        ("often", 1, 2, None, "in the future"),
        ("often", -1, 0, "other", "no schedule named 'other'"),
        ("paced", -1, 0, None, "no fixed slots"),
        ("plain", -1, 0, None, "has no schedule"),
        ("several", -1, 0, None, "name one, such as 'a'"),
        ("ofen", -1, 0, None, "often"),
    ],
)
def test_a_bad_backfill_is_refused_whole(rig, job, start, end, schedule, message):
    paced = JobSpec("paced", every(1, after_finish=True))
    rig.boot(JobSpec("often", every(1)), paced, JobSpec("plain"), JobSpec("several"))
    for name in "ab":
        rig.client.schedule("several", name, every(1))
    with pytest.raises((InvalidRequest, UnknownJob), match=message):
        rig.client.backfill(job, at(start), at(end), schedule=schedule)
    assert rig.client.runs() == []


@pytest.mark.parametrize("overlap", ["skip", "queue"])
@pytest.mark.parametrize("jitter", [None, "1s"])
def test_a_slot_that_falls_due_waits_for_one_run_of_the_backfill(rig, overlap, jitter):
    rig.boot(JobSpec("job", every("1h", jitter=jitter), overlap=overlap))
    rig.slow.add("job")
    rig.client.backfill("job", at(-6 * HOUR), at(-HOUR))
    for _ in range(8):
        rig.advance("25m")
        assert len(rig.running) == 1
        rig.finish()

    assert [slot / HOUR for slot in rig.slots()] == [-6, -5, -4, 1, -3, 2, -2, -1, 3]
    assert rig.skipped() == []


def test_slots_that_are_always_in_line_take_turns_with_the_backfill(rig):
    rig.boot(JobSpec("job", every("1h"), overlap="queue"))
    rig.slow.add("job")
    rig.client.backfill("job", at(-6 * HOUR), at(-HOUR))
    for _ in range(5):
        rig.advance("2h")
        rig.finish()

    assert [slot < 0 for slot in rig.slots()] == [True, False] * 3


def test_a_skipped_slot_names_the_run_of_the_backfill_that_is_in_the_way(rig):
    rig.boot(JobSpec("job", every("1h")))
    rig.slow.add("job")
    [made] = rig.client.backfill("job", at(-HOUR), at(-HOUR))
    rig.advance("3h")

    assert rig.skipped() == [(2 * HOUR, 3 * HOUR, 2, f'run {made.run} had not finished (overlap="skip")')]
    assert [problem.kind for problem in rig.client.health()] == ["hung"]


def test_a_catch_up_during_a_backfill_runs_one_at_a_time_and_loses_nothing(rig):
    spec = JobSpec("job", every("1h"), missed="all")
    rig.boot(spec)
    rig.slow.add("job")
    rig.client.backfill("job", at(-5 * HOUR), at(-HOUR))
    rig.restart(after="5h")
    for _ in range(10):
        assert len(rig.running) == 1
        rig.finish()

    assert [slot / HOUR for slot in rig.slots()] == [-5, 1, -4, 2, -3, 3, -2, 4, -1, 5]


def test_with_overlap_allowed_a_slot_goes_before_a_backfill_that_waits_for_workers(rig):
    rig.boot(JobSpec("job", every("1h"), overlap="allow", concurrency=1))
    rig.slow.add("job")
    rig.client.backfill("job", at(-6 * HOUR), at(-HOUR))
    rig.advance("1h")
    rig.finish()

    assert rig.slots() == [-6 * HOUR, HOUR]


def test_a_deploy_that_allows_overlap_does_not_leave_the_backfill_behind_the_slots(rig):
    rig.boot(JobSpec("job", every("1h")))
    rig.slow.add("job")
    rig.client.backfill("job", at(-2 * HOUR), at(-HOUR))
    rig.reload(JobSpec("job", every("1h"), overlap="allow"))
    rig.advance("1h")
    rig.running.pop()  # The slot's run goes on.
    rig.finish()

    assert rig.slots() == [-2 * HOUR, HOUR, -HOUR]


def test_new_arguments_cancel_all_of_a_backfill_that_is_held(rig):
    rig.boot(JobSpec("job"))
    rig.client.schedule("job", "stored", every("1h"), args=("old",))
    rig.slow.add("job")
    rig.client.backfill("job", at(-9 * HOUR), at(-HOUR))
    rig.work()
    [task] = rig.running
    rig.engine.pool.end(Outcome(task.run, task.attempt, "unfit", rig.now, rig.now, error="job(n: int)"))
    rig.work()
    rig.client.schedule("job", "stored", every("1h"), args=(7,))

    assert [run.reason for run in rig.client.runs()] == ["schedule_edited"] * 9


@pytest.mark.parametrize(("overlap", "running"), [("skip", 1), ("queue", 1), ("allow", 5)])
def test_retried_runs_line_up_again(rig, overlap, running):
    rig.boot(JobSpec("job", every("1h", jitter="1m"), overlap=overlap))
    rig.failing.add("job")
    rig.client.backfill("job", at(-2 * HOUR), at(-HOUR))
    rig.advance("190m")
    rig.failing.clear()
    rig.started.clear()
    rig.slow.add("job")
    rig.client.retry(job="job", state="failed")
    rig.work()
    assert len(rig.running) == running

    rig.slow.clear()
    rig.finish()
    assert sorted(rig.slots()) == [hours * HOUR for hours in (-2, -1, 1, 2, 3)]
