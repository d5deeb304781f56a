"""A host that executes jobs itself."""

import time
from datetime import UTC, datetime

import pytest

from sched_jobs import UnknownJob, cron, every, once, weekends
from sched_supervisor import Scheduler


@pytest.fixture
def scheduler():
    return Scheduler()


def states(scheduler):
    return {job.name: job.state for job in scheduler.list()}


def test_a_one_time_job_ends_idle_or_failed(scheduler):
    scheduler.add_job("good")
    scheduler.add_job("bad")
    assert (scheduler.pending_count(), scheduler.running_count()) == (2, 0)
    assert scheduler.tick() == ["good", "bad"]
    assert (scheduler.pending_count(), scheduler.running_count()) == (0, 2)
    assert scheduler.mark_started("good")
    assert scheduler.mark_finished("good", True)
    assert scheduler.mark_finished("bad", False, "out of paper")
    assert states(scheduler) == {"good": "idle", "bad": "failed"}
    assert scheduler.client.runs(job="bad")[0].error == "out of paper"
    assert scheduler.tick() == []


@pytest.mark.parametrize("now", [0, 1000, 4_000_000_000])
def test_a_one_time_job_is_due_at_any_time_and_once(scheduler, now):
    scheduler.add_job("job")
    scheduler.add_job("job")
    assert scheduler.tick_at(now) == ["job"]
    scheduler.mark_finished("job", True)
    assert scheduler.tick_at(now + 1) == []


@pytest.mark.parametrize("success", [True, False])
def test_a_periodic_job_returns_to_pending_either_way(scheduler, success):
    scheduler.add_scheduled_job("job", every(60))
    assert [scheduler.tick_at(now) for now in (1000, 1059, 1060, 1120)] == [[], [], ["job"], []]
    scheduler.mark_finished("job", success)
    assert states(scheduler) == {"job": "pending"}
    assert [scheduler.tick_at(now) for now in (1179, 1180)] == [[], ["job"]]
    assert "had not finished" in scheduler.client.runs(state="skipped")[0].error


def test_a_schedule_counts_from_its_registration(scheduler):
    scheduler.add_scheduled_job("job", every("1h"))
    assert [scheduler.tick(), scheduler.tick_at(time.time() + 3601)] == [[], ["job"]]


def test_a_first_tick_in_the_past_finds_the_slot_at_that_instant(scheduler):
    nine = datetime(2020, 1, 1, 9, tzinfo=UTC)
    scheduler.add_scheduled_job("cron", cron("0 9 * * *", tz="UTC"))
    assert scheduler.tick_at(nine.timestamp()) == ["cron"]


def test_a_single_slot_waits_for_a_tick_that_reaches_it(scheduler):
    scheduler.add_scheduled_job("once", once(datetime.fromtimestamp(2000, UTC)))
    assert [scheduler.tick_at(1999), scheduler.tick_at(2000)] == [[], ["once"]]


def test_nothing_becomes_running_between_ticks(scheduler):
    scheduler.add_job("first")
    scheduler.tick()
    scheduler.add_job("second")
    scheduler.add_job("first")
    assert scheduler.tick() == ["second"]
    scheduler.mark_finished("first", True)
    assert states(scheduler) == {"first": "pending", "second": "running"}


def test_mark_started_claims_a_job_that_no_tick_named(scheduler):
    scheduler.add_job("other")
    scheduler.add_job("due")
    scheduler.add_scheduled_job("later", every("1d"))
    assert [scheduler.mark_started("due"), scheduler.mark_started("later")] == [True, True]
    assert states(scheduler) == {"other": "pending", "due": "running", "later": "running"}
    assert scheduler.tick() == ["other"]


def test_orphans_are_named_by_the_very_next_tick_however_often(scheduler):
    scheduler.add_job("a")
    scheduler.add_job("b")
    for _ in range(8):
        assert scheduler.tick_at(1000) == ["a", "b"]
        assert scheduler.requeue_orphaned_runs() == 2
        assert (scheduler.requeue_orphaned_runs(), scheduler.pending_count()) == (0, 2)
    assert not scheduler.mark_finished("a", True)


def test_cancel_sets_the_token_and_stops_the_job_until_it_is_added_again(scheduler):
    scheduler.add_scheduled_job("job", every(10, run_at_start=True))
    token = scheduler.cancel_token_for("job")
    assert (scheduler.tick_at(1000), token.is_set()) == (["job"], False)
    assert (scheduler.cancel("job"), token.is_set()) == (True, True)
    scheduler.mark_finished("job", False)
    assert (states(scheduler), scheduler.tick_at(2000)) == ({"job": "cancelled"}, [])
    scheduler.add_job("job")
    assert (scheduler.tick_at(2000), scheduler.cancel_token_for("job").is_set()) == (["job"], False)


def test_a_job_cancelled_before_its_first_tick_never_runs(scheduler):
    scheduler.add_job("one-time")
    scheduler.add_scheduled_job("periodic", every(10, run_at_start=True))
    assert scheduler.cancel("one-time")
    assert scheduler.cancel("periodic")
    assert (scheduler.tick(), scheduler.pending_count()) == ([], 0)


def test_cancelling_one_run_leaves_the_next_a_fresh_token(scheduler):
    scheduler.add_scheduled_job("job", every(10, run_at_start=True))
    scheduler.tick_at(1000)
    scheduler.client.cancel(job="job")
    assert scheduler.cancel_token_for("job").is_set()
    scheduler.mark_finished("job", False)
    assert (scheduler.tick_at(1010), scheduler.cancel_token_for("job").is_set()) == (["job"], False)


def test_unknown_names_are_told_apart(scheduler):
    assert (scheduler.cancel("nobody"), scheduler.cancel_token_for("nobody")) == (False, None)
    for call in scheduler.mark_started, scheduler.mark_finished, scheduler.pause, scheduler.is_paused:
        with pytest.raises(UnknownJob, match="nobody"):
            call("nobody")


def test_a_pause_holds_everything_or_one_job(scheduler):
    scheduler.add_job("a")
    scheduler.add_job("b")
    scheduler.pause()
    scheduler.pause("b")
    assert (scheduler.tick(), scheduler.mark_started("a"), scheduler.pending_count()) == ([], False, 2)
    scheduler.resume()
    assert (scheduler.is_paused(), scheduler.is_paused("b"), scheduler.tick()) == (False, True, ["a"])


def test_run_pending_leaves_the_hosts_jobs_to_the_host(scheduler):
    scheduler.add_job("theirs")
    scheduler.add_job("ours", lambda: None)
    assert (scheduler.run_pending(), scheduler.tick()) == (1, ["theirs"])


def test_one_tick_names_every_job_that_is_due(scheduler):
    names = [f"job {number}" for number in range(600)]
    for name in names:
        scheduler.add_scheduled_job(name, cron("0 * * * *", tz="UTC"))
    assert scheduler.tick_at(3600) == names
    assert scheduler.running_count() == 600


@pytest.mark.parametrize(
    "rule",
    [
        cron("0 0 * * *", "UTC", skip=weekends(), jitter="1h"),
        every("1d", run_at_start=True, tz="UTC", skip=weekends(), jitter="1h"),
    ],
    ids=str,
)
def test_a_tick_names_a_job_only_on_an_open_day_and_after_its_jitter(scheduler, rule):
    saturday = datetime(2030, 1, 5, tzinfo=UTC).timestamp()
    scheduler.tick_at(saturday)
    scheduler.add_scheduled_job("report", rule)

    ticks = [scheduler.tick_at(saturday + hours * 3600) for hours in (0, 1, 24, 25, 48, 49)]
    assert ticks == [[], [], [], [], [], ["report"]]
