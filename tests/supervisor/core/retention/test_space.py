"""The bound on the history's bytes, and a disk that fills, which a number stands in for."""

import pytest

from sched_protocol.errors import StoreFailed, TryAgain
from sched_protocol.jobs import JobSpec
from sched_protocol.limits import MIB
from sched_protocol.pool import messages
from sched_protocol.schedules import Every
from sched_supervisor.core.queries import health
from sched_supervisor.core.store import Room

RESERVE = 8 * MIB
JOBS = JobSpec("big"), JobSpec("small"), JobSpec("sweep", Every(3600.0))


class Disk:
    """Its room is its size, less the pages that the real store uses."""

    def __init__(self, store, size):
        self._read, self.size = store.database.read, size

    @property
    def free(self):
        ((pages,),), ((unused,),) = self._read("PRAGMA page_count"), self._read("PRAGMA freelist_count")
        return self.size - (pages - unused) * 4096


@pytest.fixture
def disk(rig):
    disk = Disk(rig.store, 40 * MIB)
    rig.store.room = lambda incoming: Room(disk.free, RESERVE)
    rig.boot(*JOBS, batch_runs=1)  # A real batch ends at its first large result.
    return disk


def work_off(rig, size, after=0.0):
    """End every run that can start, each with a result of this size."""
    done = []
    while runs := rig.turn(after).get("w1"):
        worker, now = rig.worker("w1"), rig.clock.wall
        outcomes = [messages.Outcome(run, 1, "succeeded", now - 1, now, bytes(size)) for run in runs]
        rig.core.worker_events.observe(worker, messages.AttemptsEnded(worker.id, outcomes))
        done += runs
    return done


def kept(rig, runs):
    return [run for run in runs if rig.status(run)]


def test_past_keep_bytes_the_job_with_the_most_history_loses_its_oldest_runs(rig):
    rig.boot(*JOBS, keep_bytes=20 * MIB)
    rig.enqueue("small", 50)
    small = work_off(rig, 1000)
    rig.enqueue("big", 60)

    big = work_off(rig, MIB, after=10)

    assert kept(rig, small) == small
    assert kept(rig, big) in [big[-count:] for count in range(16, 20)]


def test_the_newest_results_stay_for_a_minute_whatever_the_bound(rig):
    rig.boot(*JOBS, keep_bytes=MIB)
    rig.enqueue("big", 2)
    first, last = work_off(rig, 2 * MIB)

    rig.turn(after=59)
    assert kept(rig, [first, last]) == [last]
    rig.turn(after=2)
    assert kept(rig, [last]) == []


def test_results_that_a_follower_needs_stay_and_do_not_push_out_the_rest(rig):
    rig.boot(*JOBS, keep_bytes=4 * MIB)
    rig.enqueue("small", 50)
    small = work_off(rig, 1000)
    first = rig.enqueue("big", 10)
    rig.enqueue("small", after=tuple(range(first, first + 10)), delay=1000)

    parts = work_off(rig, MIB, after=10)
    rig.turn(after=100)

    assert kept(rig, small + parts) == small + parts


def test_history_is_trimmed_for_new_work(rig, disk):
    for _ in range(100):
        rig.enqueue("big", call=bytes(MIB))
        work_off(rig, 0, after=0.01)
        assert disk.free > RESERVE


def test_history_is_trimmed_for_results(rig, disk):
    rig.enqueue("big", 100)

    done = work_off(rig, MIB, after=0.01)

    assert len(done) == 100
    assert {len(rig.status(run).packed_result) for run in kept(rig, done)} == {MIB}


def test_history_is_trimmed_for_each_result_of_a_report_though_one_chunk_is_not_enough(rig, disk):
    rig.boot(*JOBS, threads=3)
    rig.enqueue("big", 20)
    work_off(rig, MIB, after=100)
    rig.enqueue("small", 3)
    runs, worker, now = rig.turn()["w1"], rig.worker("w1"), rig.clock.wall
    disk.size -= disk.free - RESERVE // 2

    outcomes = [messages.Outcome(run, 1, "succeeded", now, now, bytes(2 * MIB)) for run in runs]
    rig.core.worker_events.observe(worker, messages.AttemptsEnded(worker.id, outcomes))

    assert [rig.status(run).error for run in runs] == [None] * 3


def test_an_enqueue_that_must_wait_for_trimming_is_to_be_resent(rig, disk):
    for _ in range(8):
        rig.enqueue("small", 1000, call=bytes(1900))
    work_off(rig, 0)
    rig.turn(after=100)
    large = bytes(disk.free // 2)

    with pytest.raises(TryAgain, match="too full"):
        rig.enqueue("big", call=large)
    rig.turn(after=0.01)

    assert rig.enqueue("big", call=large)


def test_no_history_goes_for_an_enqueue_that_could_not_fit_anyway(rig, disk):
    rig.enqueue("big", 10)
    done = work_off(rig, MIB, after=100)

    with pytest.raises(StoreFailed, match="too full"):
        rig.enqueue("big", 2, call=bytes(15 * MIB))
    rig.turn(after=1)

    assert kept(rig, done) == done


def test_a_disk_that_others_fill_leaves_a_minimum_of_history(rig, disk):
    rig.enqueue("small", 100)
    done = work_off(rig, 1000)

    disk.size -= disk.free
    rig.turn(after=100)

    assert kept(rig, done) == done
    assert "too full" in rig.core.space.shortage()


def test_runs_whose_results_cannot_be_trimmed_stay_queued_until_there_is_room(rig, disk):
    first = rig.enqueue("big", 50)
    follower = rig.enqueue("small", after=tuple(range(first, first + 50)))
    other = rig.enqueue("small")

    done = work_off(rig, MIB, after=1)

    assert disk.free >= RESERVE / 2
    assert other in done
    assert [problem.subject for problem in health.problems(rig.core)] == ["big"]
    disk.size += 40 * MIB
    assert work_off(rig, MIB, after=1)[-1] == follower
    assert {len(rig.status(part).packed_result) for part in range(first, first + 50)} == {MIB}
    assert list(health.problems(rig.core)) == []


def test_no_more_runs_start_together_than_there_is_room_for_the_results_of(rig, disk):
    rig.boot(*JOBS, threads=8)
    first = rig.enqueue("big", 1)
    rig.enqueue("small", after=(first,), delay=1000)
    work_off(rig, MIB)
    parts = range(rig.enqueue("big", 50), rig.store.runs.last_id + 1)
    rig.enqueue("small", after=tuple(parts))
    disk.size -= disk.free - RESERVE // 2 - 7 * MIB

    started = rig.turn()["w1"]

    assert len(started) == 3
    assert list(health.problems(rig.core)) == []
    worker, now = rig.worker("w1"), rig.clock.wall
    outcomes = [messages.Outcome(run, 1, "succeeded", now, now, bytes(MIB)) for run in started]
    rig.core.worker_events.observe(worker, messages.AttemptsEnded(worker.id, outcomes))
    done = started + work_off(rig, MIB, after=1)
    assert {len(rig.status(run).packed_result) for run in done} == {MIB}
    assert [problem.subject for problem in health.problems(rig.core)] == ["big"]


def test_the_minimum_of_history_is_trimmed_for_a_job_that_waits_for_that_room(rig, disk):
    rig.enqueue("big", 5)
    disk.size -= disk.free - RESERVE // 2 - 5 * MIB // 2

    done = [run for _ in range(20) for run in work_off(rig, MIB, after=3)]

    assert len(done) == 5
    assert len(rig.status(done[-1]).packed_result) == MIB


def test_runs_that_fail_with_long_errors_stay_queued_rather_than_use_up_the_reserve(rig, disk):
    rig.enqueue("big", 300)
    disk.size -= disk.free - RESERVE // 2 - MIB // 2

    while runs := rig.turn(after=1).get("w1"):
        failure = messages.Outcome(runs[0], 1, "raised", 0.0, 0.0, error="x" * 2000)
        rig.core.worker_events.observe(rig.worker("w1"), messages.AttemptsEnded("w1@pool", [failure]))

    assert rig.store.runs.counts.states("big")["queued"] > 100
    assert disk.free > RESERVE // 2 - MIB // 16


def test_the_bound_holds_again_once_a_follower_has_let_its_parents_go(rig):
    rig.boot(*JOBS, keep_bytes=4 * MIB, batch_runs=1)
    first = rig.enqueue("big", 20)
    rig.enqueue("small", after=tuple(range(first, first + 20)), delay=100)

    for _ in range(100):
        rig.enqueue("big")
        work_off(rig, MIB, after=1)

    assert rig.store.runs.counts.history_bytes < 6 * MIB


def test_a_result_that_finds_no_room_is_left_out_with_the_cause_and_a_schedule_goes_on(rig, disk):
    disk.size -= disk.free - RESERVE // 2

    for _ in range(2):
        rig.turn(after=3599)
        rig.clock.wall += 1
        (run,) = work_off(rig, 5000)
        status = rig.status(run)
        assert (status.state, status.packed_result) == ("succeeded", None)
        assert status.error == "the store's disk had no room for its result of 5,000 bytes"


def test_output_that_finds_no_room_is_replaced_by_one_notice(rig, disk):
    run = rig.enqueue("small")
    rig.turn()

    for position, free in enumerate([RESERVE, RESERVE // 2, 0, RESERVE], 1):
        disk.size += free - disk.free
        rig.core.worker_events.record_output(messages.OutputWritten(run, 1, position, f"line {position}"))

    first, notice, last = [chunk.text for chunk in rig.store.history.output(run, (0, 0), 9)]
    assert (first, last) == ("line 1", "line 4")
    assert "disk was too full" in notice
