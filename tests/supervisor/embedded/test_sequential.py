"""Jobs that the Scheduler runs itself, at times that the test names."""

import time
from datetime import UTC, datetime

import pytest

from sched_jobs import InvalidArguments, context, cron, every
from sched_jobs.define.registry import registry
from sched_supervisor import Scheduler

DAY = 86_400
TODAY = int(time.time()) // DAY * DAY
MIDNIGHTS = {"1970": DAY, "yesterday": TODAY - DAY, "today": TODAY, "in ten years": TODAY + 3650 * DAY}


@pytest.fixture(params=MIDNIGHTS)
def midnight(request):
    return MIDNIGHTS[request.param]


def nothing():
    pass


def test_an_interval_runs_on_the_first_tick_and_counts_from_it(midnight):
    scheduler = Scheduler()
    scheduler.every("sweep", 30, nothing)
    ticks = [7, 7, 36, 37, 80, 96, 97, 1000]
    assert [scheduler.run_pending(midnight + tick) for tick in ticks] == [1, 0, 0, 1, 1, 0, 1, 1]


@pytest.mark.parametrize("second", [0, 30, 59.9])
def test_daily_at_fires_once_inside_its_minute(midnight, second):
    scheduler = Scheduler()
    scheduler.daily_at("report", 2, 30, nothing, tz="UTC")
    slot = midnight + 9000
    ticks = [second, 59.95, 60, DAY - 1, DAY + 59]
    assert [scheduler.run_pending(slot + tick) for tick in ticks] == [1, 0, 0, 0, 1]


def test_a_missed_day_is_recorded_and_not_replayed(midnight):
    scheduler = Scheduler()
    scheduler.daily_at("report", 2, 30, nothing, tz="UTC")
    slot = midnight + 9000
    assert [scheduler.run_pending(slot + tick) for tick in (-1, 60, 3 * DAY + 3600)] == [0, 0, 0]
    assert scheduler.client.runs()[0].last_slot.timestamp() == slot + 3 * DAY
    assert scheduler.run_pending(slot + 4 * DAY) == 1


def test_jobs_run_in_the_order_of_registration_whichever_was_due_first():
    scheduler, ran = Scheduler(), []
    for name, interval in ("z", 30), ("a", 10), ("m", 20):
        scheduler.every(name, interval, lambda: ran.append(context().job))
    assert [scheduler.run_pending(1000), scheduler.run_pending(1030)] == [3, 3]
    assert ran == [*"zamzam"]
    assert [job.name for job in scheduler.list()] == [*"zam"]


@pytest.mark.parametrize("error", [OSError("boom"), SystemExit("boom")])
def test_a_job_that_raises_is_recorded_and_the_rest_go_on(error, caplog):
    def broken():
        raise error

    scheduler = Scheduler()
    scheduler.every("broken", 10, broken)
    scheduler.every("fine", 10, nothing)
    assert [scheduler.run_pending(1000), scheduler.run_pending(1010)] == [2, 2]
    assert [run.error for run in scheduler.client.runs(job="broken")] == [f"{type(error).__name__}: boom"] * 2
    assert [(job.state, job.last_state) for job in scheduler.list()] == [
        ("pending", "failed"),
        ("pending", "succeeded"),
    ]
    assert "boom" in caplog.text


def test_ctrl_c_in_a_job_reaches_the_caller():
    def interrupted():
        raise KeyboardInterrupt

    scheduler = Scheduler()
    scheduler.add_job("job", interrupted)
    with pytest.raises(KeyboardInterrupt):
        scheduler.run_pending()
    assert scheduler.running_count() == 0


def test_intervals_round_up_to_the_tick_only_if_there_is_one():
    counts = []
    for scheduler in Scheduler(), Scheduler(tick=1):
        scheduler.every("fast", "250ms", nothing)
        scheduler.every("odd", 1.5, nothing)
        counts.append(sum(scheduler.run_pending(1000 + step / 4) for step in range(13)))
    assert counts == [13 + 3, 4 + 2]


def test_time_that_goes_back_keeps_the_pace_and_repeats_no_day():
    scheduler, ran = Scheduler(), []
    scheduler.every("sweep", 30, lambda: ran.append("sweep"))
    scheduler.daily_at("report", 0, 0, lambda: ran.append("report"), tz="UTC")
    for now in 10 * DAY + 10, 10 * DAY - 20, 10 * DAY, 10 * DAY + 10:
        scheduler.run_pending(now)
    assert ran == ["sweep", "report", "sweep"]


def test_a_paused_scheduler_runs_nothing_until_it_is_resumed():
    scheduler = Scheduler(paused=True)
    scheduler.every("sweep", 30, nothing)
    assert (scheduler.run_pending(1000), scheduler.is_paused()) == (0, True)
    scheduler.resume()
    assert scheduler.run_pending(1001) == 1


def test_a_job_may_cancel_and_add_others_but_not_run_them():
    scheduler, ran = Scheduler(), []

    def meddle():
        scheduler.cancel("second")
        scheduler.add_job("third", lambda: ran.append("third"))
        scheduler.run_pending()

    scheduler.add_job("first", meddle)
    scheduler.add_job("second", lambda: ran.append("second"))
    assert scheduler.run_pending() == 2
    assert ran == ["third"]
    assert "cannot be called from" in scheduler.client.runs(job="first")[0].error


def test_any_schedule_takes_a_function_that_may_be_async():
    scheduler, slots = Scheduler(), []

    async def note():
        slots.append(context().scheduled_for)

    scheduler.add_scheduled_job("hourly", cron("0 * * * *", tz="UTC"), note, missed="all")
    assert [scheduler.run_pending(10), scheduler.run_pending(3 * 3600)] == [0, 3]
    assert slots == [datetime(1970, 1, 1, hour, tzinfo=UTC) for hour in (1, 2, 3)]


def test_registering_a_name_again_replaces_the_job():
    scheduler, ran = Scheduler(), []
    scheduler.every("job", 10, lambda: ran.append("old"))
    scheduler.every("job", 10, lambda: ran.append("new"))
    scheduler.run_pending()
    assert ran == ["new"]
    assert "job" not in [job.name for job in registry.jobs()]


def test_its_client_enqueues_with_arguments():
    scheduler = Scheduler()
    scheduler.add_scheduled_job("square", every("1d"), lambda number=0: number**2)
    run = scheduler.client.enqueue("square", 7)
    with pytest.raises(TimeoutError):
        run.result(timeout="10ms")
    with pytest.raises(InvalidArguments):
        scheduler.client.enqueue("square", 1, 2)
    scheduler.run_pending()
    assert run.result() == 49


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.every("a", 0, nothing), "interval"),
        (lambda s: s.every("", 1, nothing), "name"),
        (lambda s: s.every("a", 1, None), "callable"),
        (lambda s: s.every("a", 1, "nothing"), "callable"),
        (lambda s: s.every("a", 1, lambda needed: None), "needed"),
        (lambda s: s.every("a", 1, nothing, timeout=1), "timeout"),
        (lambda s: s.add_job("a", lambda needed: None), "needed"),
        (lambda s: s.daily_at("a", 24, 0, nothing), "hour"),
        (lambda s: s.daily_at("a", 0, 60, nothing), "minute"),
        (lambda s: s.add_scheduled_job("a", "* * * * *"), "cron()"),
        (lambda s: s.run_pending(float("nan")), "Unix time"),
        (lambda s: s.run_pending(1_800_000_000_000), "in seconds"),
        (lambda s: s.tick_at(datetime.now(UTC)), "Unix time"),
        (lambda s: Scheduler(tick=0), "tick"),
        (lambda s: Scheduler(tick="5m").daily_at("a", 0, 0, nothing), "tick"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    scheduler = Scheduler()
    with pytest.raises((ValueError, TypeError), match=message):
        call(scheduler)
    assert scheduler.list() == []
