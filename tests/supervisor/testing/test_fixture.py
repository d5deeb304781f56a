import asyncio
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from sched_jobs import (
    Client,
    Fail,
    Retry,
    RetryAfter,
    RunFailed,
    around_run,
    context,
    cron,
    daily,
    every,
    job,
    on_boot,
)

START = datetime(2025, 1, 1, 0, 0, 30, tzinfo=UTC)
pytestmark = pytest.mark.sched(start=START)


@job
def double(number):
    return 2 * number


@job
def explode():
    raise ZeroDivisionError("boom")


def test_an_enqueued_run_waits_for_drain(sched):
    run = double.enqueue(21)
    assert [(r.job, r.state, r.args) for r in sched.runs()] == [(double.name, "queued", (21,))]
    assert sched.drain() == 1
    assert (run.status().state, run.result()) == ("succeeded", 42)
    assert sched.now == START


def test_a_plain_client_reaches_the_same_engine(sched):
    assert Client().enqueue(double.name, 2).result() == 4
    assert [run.result for run in sched.runs(double)] == [4]


def test_drain_runs_what_jobs_enqueue_by_priority(sched):
    @job
    def fan_out():
        double.enqueue(1)
        double.using(priority=5).enqueue(2)

    command = []

    @around_run
    def watch(attempt):
        command.append(attempt.run_id)
        yield

    fan_out.enqueue()
    assert sched.drain() == 3
    assert command == [1, 3, 2]


def test_a_delayed_run_starts_at_its_own_time(sched):
    run = double.using(delay="5m").enqueue(1)
    assert sched.advance("299s") == 0
    assert sched.advance("1h") == 1
    assert run.status().started_at == START + timedelta(minutes=5)


def test_small_steps_of_the_clock_add_up_exactly(sched):
    job(every("100ms"), name="fast")(lambda: None)
    assert [sched.advance("100ms") for _ in range(50)] == [1] * 50


def test_waiting_for_a_result_makes_virtual_time_pass(sched):
    run = double.using(delay="10m").enqueue(4)
    with pytest.raises(TimeoutError):
        run.result(timeout="1m")
    assert sched.now == START + timedelta(minutes=1)
    assert run.result() == 8
    assert sched.now == START + timedelta(minutes=10)


def test_a_wait_that_could_never_end_raises(sched):
    sched.client.pause()
    with pytest.raises(TimeoutError, match="A day of virtual time"):
        double.enqueue(1).result()


def test_a_year_of_daily_and_hourly_schedules_misses_nothing(sched):
    berlin = ZoneInfo("Europe/Berlin")
    nightly = job(daily("02:30", tz=berlin), name="nightly")(lambda: None)
    job(cron("0 * * * *", tz=berlin), name="hourly")(lambda: None)
    assert sched.advance("365d") == 365 + 8760
    days = [run.scheduled_for.astimezone(berlin).date() for run in sched.runs(nightly)]
    assert days == [START.date() + timedelta(days=n) for n in range(365)]
    assert sched.runs(state="skipped") == []


def test_a_rate_limit_follows_the_virtual_clock(sched):
    limited = job(rate="2/m", name="limited")(lambda: None)
    limited.enqueue_many([()] * 5)
    assert [sched.drain(), sched.advance("59s"), sched.advance("1s"), sched.advance("1m")] == [2, 0, 2, 1]


def test_an_exception_is_raised_in_the_test_and_the_rest_can_go_on(sched):
    explode.enqueue()
    later = double.enqueue(1)
    with pytest.raises(ZeroDivisionError, match="boom"):
        sched.drain()
    sched.drain()
    assert later.status().state == "succeeded"


def test_a_failure_that_the_test_waits_for_raises_run_failed(sched):
    with pytest.raises(RunFailed, match="boom"):
        explode.enqueue().result(timeout=1)


@pytest.mark.sched(raise_errors=False)
def test_exceptions_can_be_left_in_the_history(sched):
    explode.enqueue()
    sched.drain()
    assert [run.error for run in sched.runs(state="failed")] == ["ZeroDivisionError: boom"]


def test_an_exception_that_a_retry_makes_up_for_is_not_raised(sched):
    @job(retry=Retry(attempts=3))
    def flaky():
        if context().attempt < 3:
            raise OSError("the network")

    run = flaky.enqueue()
    sched.drain()
    with pytest.raises(OSError, match="the network") as failure:
        sched.check()
    assert "ended before its retry" in failure.value.__notes__[-1]
    sched.advance("1m")
    assert (run.status().state, run.status().attempts) == ("succeeded", 3)


def test_a_retry_that_the_next_slot_replaces_raises_its_exception(sched):
    job(every("1m"), name="doomed", retry=Retry(attempts=2, backoff="5m"))(lambda: 1 / 0)
    sched.advance("1m")
    with pytest.raises(ZeroDivisionError):
        sched.advance("1m")
    sched.raise_errors = False


def test_fail_and_retry_after_are_endings_and_not_errors(sched):
    @job
    def reluctant():
        raise RetryAfter("1h") if context().attempt == 1 else Fail("no", result=7)

    run = reluctant.enqueue()
    assert sched.advance("1h") == 2
    assert (run.status().state, run.status().result) == ("failed", 7)


def test_events_are_kept_with_their_virtual_time(sched):
    @job(every("1h"))
    def announce():
        context().emit("day:monday", "changed", {"n": 1})
        context().emit("other", "ping")

    sched.advance("1h")
    assert [event.event for event in sched.events()] == ["changed", "ping"]
    assert [(event.data, event.at) for event in sched.events("day:*")] == [({"n": 1}, sched.now)]


def test_only_narrows_the_schedules_that_fire(sched):
    job(every("1s"), name="chatty")(lambda: None)
    sched.only(job(daily("12:00"), name="quiet")(lambda: None))
    assert sched.advance("3d") == 3
    sched.only("no_such_job")
    with pytest.raises(LookupError, match="no_such_job"):
        sched.drain()


def test_async_jobs_and_hooks_share_one_loop_even_in_an_async_test(sched):
    loops = []

    async def note_loop():
        loops.append(asyncio.get_running_loop())

    async def scenario():
        await (await job(note_loop).aenqueue()).result(timeout=1)

    on_boot(note_loop)
    asyncio.run(scenario())
    assert len(loops) == 2
    assert loops[0] is loops[1]


def test_the_clock_cannot_go_back_or_be_moved_by_a_job(sched):
    with pytest.raises(ValueError, match="before the virtual time"):
        sched.advance_to(START - timedelta(days=1))
    with pytest.raises(ValueError, match="naive"):
        sched.advance_to(datetime(2030, 1, 1))
    job(name="impatient")(lambda: sched.advance(1)).enqueue()
    with pytest.raises(RuntimeError, match="virtual clock"):
        sched.drain()


def test_since_counts_back_from_the_virtual_time(sched):
    double.enqueue(1)
    sched.advance("1h")
    recent = double.enqueue(2)
    assert [run.id for run in Client().runs(since="1m")] == [recent.id]
