"""However large a change is, one turn is bounded in its reads and in the rows that it changes."""

import pytest

from sched_protocol.jobs import JobSpec, RetryPolicy
from sched_protocol.limits import MIB
from sched_protocol.pool import messages
from sched_protocol.requests import ChangeRuns, Declared, PutSchedule, Selector, SetPaused
from sched_protocol.schedules import Every
from sched_supervisor.core.clock import Now
from tests.supervisor.core.rig import START

MOST_READS, MOST_ROWS = 80, 12_000


class Meter:
    """Counts as a server would, for which each read is a round trip."""

    def __init__(self, rig):
        self._rig, self._database = rig, rig.store.database
        read = self._database.read

        def counted(*statement):
            self._database.round_trips += 1
            return read(*statement)

        self._database.read = counted

    def turn(self, action=lambda: None):
        reads, rows = self._database.round_trips, self._database._connection.total_changes
        action()
        self._rig.core.advance(START)
        self._rig.store.commit()
        assert self._database.round_trips - reads <= MOST_READS
        assert self._database._connection.total_changes - rows <= MOST_ROWS

    def turns(self, action=lambda: None):
        self.turn(action)
        while self._rig.core.wait(awake=True) <= 0:
            self.turn()


@pytest.fixture
def meter(rig):
    rig.boot(JobSpec("a"), JobSpec("b"))
    return Meter(rig)


def states(rig, job):
    return {state: count for state, count in rig.store.runs.counts.states(job).items() if count}


def add_schedules(rig, count, call=b""):
    for name in range(count):
        rig.core.job_admin.put_schedule(PutSchedule("a", f"{name:05}", Every(100.0), call, Declared()))


@pytest.mark.parametrize("shape", ["wide", "deep"])
def test_a_failure_and_its_retry_reach_any_number_of_followers(rig, meter, shape):
    last = parent = rig.enqueue("a")
    count = {"wide": 15_000, "deep": 500}[shape]
    if shape == "wide":
        rig.enqueue("b", count, after=(parent,))
    else:
        for _ in range(count):
            last = rig.enqueue("b", after=(last,))
    rig.turn()

    meter.turns(lambda: rig.end(parent, ending="raised"))
    assert states(rig, "b") == {"cancelled": count}
    meter.turns(lambda: rig.change("retry", parent))
    assert states(rig, "b") == {"queued": count}
    meter.turns(lambda: rig.change("delete", parent))
    assert states(rig, "b") == {"cancelled": count}


def test_a_success_releases_any_number_of_followers(rig, meter):
    parent = rig.enqueue("a")
    rig.enqueue("b", 15_000, after=(parent,))
    rig.turn()

    meter.turns(lambda: rig.end(parent))

    assert rig.store.runs.counts.count("b", {"ready"}) == 15_000


def test_a_batch_of_failures_takes_one_look_at_their_earlier_attempts(rig):
    rig.boot(JobSpec("a", retry=RetryPolicy(attempts=2)), threads=200)
    rig.enqueue("a", 200)
    rig.work_off("raised")
    runs, worker, now = rig.turn(after=100)["w1"], rig.worker("w1"), rig.clock.wall
    failures = messages.AttemptsEnded(
        worker.id, [messages.Outcome(run, 2, "raised", now, now) for run in runs]
    )

    Meter(rig).turn(lambda: rig.core.worker_events.observe(worker, failures))

    assert states(rig, "a") == {"failed": 200}


def test_a_start_reads_the_schedules_of_all_its_jobs_together_and_their_slots_take_turns(rig):
    jobs = [JobSpec(f"job{number}", Every(10.0)) for number in range(300)]
    rig.boot(*jobs, workers=0)
    meter = Meter(rig)

    meter.turn(rig.restart)
    for _ in range(3):
        meter.turns(lambda: rig.clock.move_to(Now(rig.clock.wall + 10, rig.clock.monotonic + 10)))

    assert [states(rig, job.name) for job in jobs] == [{"queued": 1, "skipped": 1}] * 300


def test_the_ends_of_many_jobs_slots_take_one_look_at_their_schedules(rig):
    rig.boot(*(JobSpec(f"job{number}", Every(10.0, after_finish=True)) for number in range(200)), threads=200)
    runs = rig.turn(after=10)["w1"]
    while rig.core.dispatcher.has_more:
        runs += rig.turn().get("w1", [])

    Meter(rig).turn(lambda: rig.end(*runs))

    assert rig.store.database.read("SELECT next_at, count(*) FROM schedules GROUP BY 1") == [
        (START + 20, 200)
    ]


def test_slots_with_large_arguments_take_turns(rig, meter):
    add_schedules(rig, 40, call=bytes(MIB))
    rig.clock.move_to(Now(START + 100, 100))

    meter.turn()
    assert states(rig, "a")["queued"] <= 17
    meter.turns()
    assert states(rig, "a") == {"queued": 40}


def test_a_renamed_jobs_backlog_follows_it_through_a_restart(rig, meter):
    first = rig.enqueue("a", 15_000)
    renamed = [JobSpec("new", aliases=("a",))]

    meter.turn(lambda: rig.core.definitions.define(messages.JobsDefined("code", renamed), starting=False))
    assert states(rig, "a")
    rig.boot(*renamed)
    meter.turns()

    assert (states(rig, "a"), states(rig, "new")) == ({}, {"queued": 15_000})
    assert rig.turn()["w1"][0] == first


def test_a_pause_ends_for_any_number_of_schedules(rig, meter):
    add_schedules(rig, 13_000)
    rig.core.job_admin.set_paused(SetPaused(True, "a"))
    meter.turns(lambda: rig.clock.move_to(Now(START + 100, 100)))

    meter.turns(lambda: rig.core.job_admin.set_paused(SetPaused(False, "a")))

    assert states(rig, "a") == {"queued": 13_000}


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_a_step_back_of_the_clock_shifts_each_schedule_and_delay_once(rig, meter, restart):
    add_schedules(rig, 2000)
    rig.enqueue("b", 15_000, delay=100)

    meter.turn(lambda: rig.core.set_back(rig.clock.move_to(Now(START - 3600, 0))))
    assert rig.core.has_more
    if restart:
        rig.restart()
    rig.core.job_admin.put_schedule(PutSchedule("a", "new", Every(100.0), b"", Declared()))
    rig.core.job_admin.put_schedule(PutSchedule("a", "01999", Every(100.0), b"other", Declared()))
    rig.enqueue("b", delay=100)
    meter.turns()

    read = rig.store.database.read
    assert read("SELECT DISTINCT next_at FROM schedules") == [(START - 3500,)]
    assert read("SELECT DISTINCT due_at FROM runs") == [(START - 3500,)]


@pytest.mark.parametrize("by_id", [False, True])
def test_large_runs_are_deleted_a_few_at_a_time(rig, meter, by_id):
    first = rig.enqueue("a", 20, call=bytes(MIB))
    selector = Selector(ids=tuple(range(first, first + 20))) if by_id else Selector(job="a")
    counts, cursor = [], None

    while not counts or cursor:
        changed = rig.core.run_admin.apply(ChangeRuns("delete", selector, cursor))
        counts, cursor = [*counts, changed.count], changed.cursor

    assert counts == [8, 8, 4]
