"""The options of `@job` and `using()`, on the virtual clock."""

from datetime import timedelta
from itertools import pairwise

import pytest

from sched_jobs import Fail, InvalidRequest, Retry, RetryAfter, RunFailed, UnknownRun, context, every, job

pytestmark = pytest.mark.sched(raise_errors=False)


@pytest.fixture
def calls():
    return []


@pytest.fixture
def note(sched, calls):
    """A plain function that notes its label and the seconds since the test began."""
    start = sched.now

    def note(label=None, fail=False):
        calls.append((label, round((sched.now - start).total_seconds(), 3)))
        if fail:
            raise OSError(label)
        return label

    return note


def test_a_run_starts_after_its_delay_or_at_its_time(sched, note, calls):
    noted, at = job(note), sched.now + timedelta(minutes=1)
    noted.using(delay="5m").enqueue("delayed")
    timed = noted.using(at=at).enqueue("timed")
    noted.using(at=at - timedelta(days=1)).enqueue("overdue")
    sched.advance("1h")
    assert calls == [("overdue", 0), ("timed", 60), ("delayed", 300)]
    assert timed.status().scheduled_for == at


def test_higher_priority_goes_first_and_then_the_oldest(sched, note, calls):
    usual, urgent = job(note), job(name="urgent", priority=5, queue="other")(note)
    usual.using(priority=-1).enqueue("last")
    usual.enqueue_many([("third",), ("fourth",)])
    urgent.enqueue("second")
    usual.using(priority=9).enqueue("first")
    sched.drain()
    assert [label for label, _ in calls] == ["first", "second", "third", "fourth", "last"]


def test_a_unique_key_gives_the_queued_run_of_the_same_job(sched, note):
    one, other = job(note), job(name="other")(note)
    first = one.using(unique="key").enqueue("first")
    assert one.using(unique="key").enqueue("second") == first
    assert len({first, one.using(unique=7).enqueue(), other.using(unique="key").enqueue()}) == 3
    assert first.result() == "first"
    assert one.using(unique="key").enqueue("third").result() == "third"


def test_unique_for_holds_the_key_after_the_run_has_finished(sched, note):
    hourly = job(note).using(unique="key", unique_for="1h")
    first = hourly.enqueue()
    sched.advance("59m")
    assert hourly.enqueue() == first
    sched.advance("2m")
    assert hourly.enqueue() != first


def test_one_unique_key_cannot_name_many_runs(note):
    with pytest.raises(InvalidRequest, match="unique"):
        job(note).using(unique="key").enqueue_many([(), ()])


def test_a_run_waits_for_all_the_runs_that_it_follows(sched, note, calls):
    noted = job(note)
    parts = [noted.using(delay=delay).enqueue("part") for delay in (20, 10)]
    joined = noted.using(after=parts, priority=9).enqueue("joined")
    noted.using(after=joined.id, delay=60).enqueue("chained")
    assert sorted(joined.status().waiting_for) == [part.id for part in parts]
    sched.advance("1h")
    assert calls == [("part", 10), ("part", 20), ("joined", 20), ("chained", 60)]


def test_a_failure_for_good_cancels_the_chain_behind_it_and_says_why(sched, note, calls):
    noted = job(retry=2)(note)
    first = noted.enqueue("first", fail=True)
    second = noted.using(after=first).enqueue()
    third = noted.using(after=second).enqueue()
    sched.drain()
    assert second.status().state == "queued"
    with pytest.raises(RunFailed, match=f"was cancelled: .*run {first.id}, which failed"):
        second.result()
    assert f"run {second.id}" in third.status().error
    assert noted.using(after=first).enqueue().status().state == "cancelled"
    assert [label for label, _ in calls] == ["first"] * 2


def test_following_an_unknown_run_is_refused(note):
    with pytest.raises(UnknownRun, match="999"):
        job(note).using(after=999).enqueue()


def test_a_rate_applies_to_each_key_and_holds_up_no_other_job(sched, note, calls):
    limited = job(rate="2/m")(note)
    limited.using(limit_key="a").enqueue_many([("a",)] * 5)
    limited.using(limit_key="b").enqueue("b")
    job(name="free")(note).enqueue("free")
    sched.advance("1h")
    assert calls == [("a", 0), ("b", 0), ("free", 0), ("a", 0), ("a", 60), ("a", 60), ("a", 120)]


def test_retries_back_off_with_jitter_up_to_their_limit_and_every_attempt_is_kept(sched, note, calls):
    run = job(retry=Retry(attempts=6, backoff="10s", max_backoff="1m"))(note).enqueue("down", fail=True)
    sched.advance("1h")
    waits = [later - earlier for (_, earlier), (_, later) in pairwise(calls)]
    assert all(0.75 * most <= wait <= most for wait, most in zip(waits, [10, 20, 40, 60, 60], strict=True))
    assert waits[3] != waits[4]
    status = run.status()
    assert (status.state, status.attempts, status.error) == ("failed", 6, "OSError: down")
    assert [attempt.number for attempt in status.history if "in note" in attempt.traceback] == [*range(1, 7)]


@pytest.mark.parametrize(("error", "attempts"), [(ConnectionError(), 3), (KeyError(), 1), (Fail("no"), 1)])
def test_only_the_named_exceptions_are_retried(sched, error, attempts):
    @job(retry=Retry(attempts=3, on=(OSError, Fail)))
    def fail():
        raise error

    assert fail.enqueue().wait().attempts == attempts


def test_retry_after_waits_as_asked_and_uses_up_no_attempt(sched, note, calls):
    @job(retry=Retry(attempts=2, backoff=0))
    def throttled():
        note()
        raise RetryAfter("1m") if context().attempt < 3 else OSError()

    endings = [attempt.ending for attempt in throttled.enqueue().wait().history]
    assert endings == ["deferred", "deferred", "raised", "raised"]
    assert [seconds for _, seconds in calls] == [0, 60, 120, 120]


def test_a_stored_schedule_is_replaced_by_name_and_can_be_removed(sched, note, calls):
    noted = job(note)
    noted.schedule("tenant", every("1h"), args=("old",))
    noted.schedule("tenant", every("1m"), kwargs={"label": "new"})
    sched.advance("2m")
    assert [noted.unschedule("tenant"), noted.unschedule("tenant")] == [True, False]
    sched.advance("2h")
    assert calls == [("new", 60), ("new", 120)]
