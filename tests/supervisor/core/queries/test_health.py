"""The one judgement of health, for each schedule as well as each job."""

import pytest

from sched_jobs import every
from sched_protocol.errors import TryAgain
from sched_protocol.jobs import JobSpec, RetryPolicy
from sched_protocol.pool.messages import Outcome
from sched_protocol.requests import ListProblems
from sched_protocol.values import unpack_call
from sched_supervisor.core.core import Core
from sched_supervisor.core.store import DiskFull

MINUTELY = JobSpec("report", every("1m"))


def found(rig):
    return [(each.kind, each.job, each.schedule, each.count) for each in rig.client.health()]


def fail_with_arguments(rig, bad):
    rig.error_of = lambda task: "OSError: no disk" if bad(*unpack_call(task.call)[0]) else None


def test_one_schedule_that_fails_among_others_is_named_through_a_restart_until_it_succeeds(rig):
    rig.boot(JobSpec("report"))
    fail_with_arguments(rig, lambda tenant: tenant == 2)
    for tenant in range(4):
        rig.client.schedule("report", f"tenant-{tenant}", every("1m"), [tenant])
    rig.advance("3m")
    rig.restart()
    [problem] = rig.client.health()
    assert problem.text == (
        "The schedule tenant-2 of report has failed 3 times in a row, the first 2m ago."
        " Run 11: OSError: no disk"
    )
    assert (problem.is_warning, problem.since.timestamp() - rig.origin) == (True, 60)
    why = rig.client.why("report")
    assert (why.problems, why.job.is_failing, why.job.last_state) == ([problem], True, "succeeded")
    assert rig.client.request(ListProblems()) == []  # as a client of the first release asks
    rig.error_of = lambda task: None
    rig.advance("1m")
    rig.restart()
    assert (found(rig), rig.client.why("report").job.is_failing) == ([], False)


def test_a_schedules_successes_do_not_hide_that_enqueued_runs_fail(rig):
    rig.boot(MINUTELY)
    fail_with_arguments(rig, lambda *args: args)
    for _ in range(2):
        rig.client.enqueue("report", 1)
        rig.advance("1m")
    assert found(rig) == [("failing", "report", None, 2)]


def test_a_run_by_hand_ends_the_failures_of_the_schedule_in_the_code(rig):
    rig.boot(MINUTELY)
    rig.failing = {"report"}
    rig.advance("2m")
    assert found(rig) == [("failing", "report", "", 2)]
    rig.failing = set()
    rig.client.enqueue("report")
    rig.work()
    assert found(rig) == []


def test_a_schedule_whose_retries_the_next_slot_replaces_counts_as_failing(rig):
    rig.boot(JobSpec("report", every("1m"), retry=RetryPolicy(attempts=5, backoff=600)))
    rig.failing = {"report"}
    rig.advance("3m")
    assert [(each.count, each.cause) for each in rig.client.health()] == [(2, "OSError")]


def test_the_newest_trouble_comes_first_and_many_schedules_are_counted(rig):
    rig.boot(JobSpec("report"), JobSpec("mail"))
    rig.failing = {"report", "mail"}
    for tenant in range(12):
        rig.client.schedule("report", tenant, every("1m"))
    rig.advance("90s")
    rig.client.enqueue("mail")
    rig.work()
    problems = rig.client.health()
    assert [each.job for each in problems] == ["mail", *["report"] * 5]
    assert problems[-1].text.endswith("\nThe same holds for 7 more schedules of report.")


def test_failures_clear_with_their_runs_their_schedule_or_their_job(rig):
    specs = [JobSpec(name) for name in ("deleted", "unscheduled", "removed", "old")]
    rig.boot(*specs)
    rig.failing = {spec.name for spec in specs}
    rig.client.schedule("unscheduled", "nightly", every("1m"))
    for job in "deleted", "removed", "old":
        rig.client.enqueue(job)
    rig.advance("1m")
    assert len(found(rig)) == 4
    rig.slow = {"unscheduled"}
    rig.advance("1m")
    rig.client.unschedule("unscheduled", "nightly")
    rig.finish()
    rig.client.delete(job="deleted", state="failed")
    rig.reload(*specs[:2], JobSpec("new", aliases=("old",)))
    assert found(rig) == [("failing", "new", None, 1)]
    rig.restart()
    assert found(rig) == [("failing", "new", None, 1)]
    assert [job.name for job in rig.client.jobs() if job.is_failing] == ["new"]


def test_a_schedule_that_loses_slots_behind_long_runs_fails_health_with_the_cause(rig):
    rig.places = 1
    rig.slow = {"export"}
    rig.boot(JobSpec("tick", every("2s")), JobSpec("export"))
    export = rig.client.enqueue("export")
    rig.advance("10s")
    assert (found(rig), rig.client.why("tick").job.is_skipping) == ([], True)
    rig.advance("50s")
    [problem] = rig.client.health()
    assert not problem.is_warning
    assert problem.text == (
        "tick has lost 29 slots in the last 56s, as run 2 cannot start."
        " Every worker that could take it from queue default is busy."
        f" Run {export.id} of export has held a worker for 1m."
    )
    rig.client.pause("tick")
    assert found(rig) == []
    rig.client.resume("tick")
    rig.finish()
    assert (found(rig), rig.client.why("tick").job.is_skipping) == ([], False)


def test_a_schedule_that_only_outlasts_its_own_slots_is_not_starved(rig):
    rig.slow = {"tick"}
    rig.boot(JobSpec("tick", every("2s"), timeout=3600))
    rig.advance("2m")
    assert (found(rig), rig.client.schedules()[0].is_skipping) == ([], True)


def test_a_rare_schedule_whose_run_waits_for_long_is_late(rig):
    rig.places = 1
    rig.slow = {"export"}
    rig.boot(JobSpec("report", every("1h")), JobSpec("export"))
    rig.client.enqueue("export")
    rig.advance("64m")
    assert found(rig) == []
    rig.advance("1m")
    [problem] = rig.client.health()
    assert problem.is_warning
    assert problem.text.startswith("report is late: run 2 has waited for 5m. Every worker")


def test_slots_that_were_missed_in_an_outage_are_told_until_a_run_succeeds(rig):
    rig.boot(JobSpec("report", every("1h"), missed="skip"))
    rig.restart(after="150m")
    assert found(rig) == [("missed", "report", "", 2), ("outage", None, None, 1)]
    assert rig.client.health()[1].text == "No supervisor served for 2h30m, until 1s ago."
    rig.advance("30m")
    assert found(rig) == [("outage", None, None, 1)]
    rig.advance("31m")
    assert found(rig) == []


def test_slots_that_pass_in_a_pause_are_no_problem(rig):
    rig.boot(JobSpec("report", every("1m"), missed="skip"))
    rig.client.pause()
    rig.advance("630s")
    rig.client.resume()
    rig.work()
    assert (rig.skipped()[0][2], found(rig)) == (10, [])


def test_a_schedule_whose_runs_expire_has_missed_its_slots(rig):
    rig.places = 1
    rig.slow = {"export"}
    rig.boot(JobSpec("report"), JobSpec("export"))
    rig.client.using(expires="10s").schedule("report", "fresh", every("1m"))
    rig.client.enqueue("export")
    rig.advance("200s")
    assert found(rig) == [("missed", "report", "fresh", 3)]


@pytest.mark.parametrize("scope", [{}, {"queue": "default"}, {"job": "report", "schedule": "fresh"}])
def test_a_slot_that_has_expired_in_a_pause_is_not_missed(rig, scope):
    rig.boot(JobSpec("report"))
    rig.client.using(expires="10s").schedule("report", "fresh", every("1h"))
    rig.client.pause(**scope)
    rig.advance("90m")
    rig.client.resume(**scope)
    rig.work()
    assert ([run.reason for run in rig.client.runs()], found(rig)) == (["expired"], [])


@pytest.mark.parametrize("gap", ["pause", "outage", "pause behind a run", "pause after a lost slot"])
def test_the_time_of_a_pause_or_an_outage_makes_no_run_late_or_starved(rig, gap):
    rig.places = 1
    rig.slow = {"export"}
    rig.boot(JobSpec("report", every("1h")), JobSpec("export", queue="bulk", priority=1))
    rig.client.enqueue("export")
    rig.advance({"pause behind a run": "61m", "pause after a lost slot": "121m"}.get(gap, "1m"))
    if gap == "outage":
        rig.restart(after="90m")
    else:
        rig.client.pause("report")
        rig.advance("90m")
        rig.client.resume("report")
    rig.advance("4m")
    assert [each.kind for each in rig.client.health() if each.job] == []
    rig.client.resume("report")  # It is not paused, so the count goes on.
    rig.advance("1m")
    assert [each.kind for each in rig.client.health() if each.job] == [
        "late" if gap in ("pause", "outage") else "starved"
    ]


def test_a_clock_that_is_set_back_hides_no_starved_schedule(rig):
    rig.places = 1
    rig.slow = {"export"}
    rig.boot(JobSpec("tick", every("2s")), JobSpec("export"))
    rig.client.enqueue("export")
    rig.client.pause()
    rig.client.resume()
    rig.advance("1m")
    rig.step(-3600)
    rig.advance("40s")
    assert [each.kind for each in rig.client.health()] == ["starved"]


def test_a_run_by_hand_ends_failures_from_before_the_job_had_a_schedule(rig):
    rig.boot(JobSpec("report"))
    rig.failing = {"report"}
    rig.client.enqueue("report")
    rig.work()
    rig.reload(MINUTELY)
    assert found(rig) == [("failing", "report", None, 1)]
    rig.failing = set()
    rig.client.enqueue("report")
    rig.work()
    assert found(rig) == []


def test_a_schedules_last_result_agrees_with_health_after_runs_by_hand(rig):
    rig.boot(MINUTELY)
    rig.advance("1m")
    for rig.failing, state, failures in ({"report"}, "failed", 1), (set(), "succeeded", 0):
        run = rig.client.enqueue("report")
        rig.work()
        last = rig.client.schedules()[0].last
        assert (last.run, last.state, last.failures) == (run.id, state, failures)


def test_schedules_that_wait_in_a_paused_queue_of_their_own_count_as_held(rig):
    rig.boot(JobSpec("report"))
    rig.client.using(queue="bulk").schedule("report", "big", every("1m"))
    rig.client.pause(queue="bulk")
    rig.advance("90s")
    assert (rig.client.jobs()[0].held_schedules, found(rig)) == (1, [])


def test_a_failure_that_is_deleted_on_a_full_disk_stays_cleared(rig, monkeypatch):
    def refuse(*_):
        raise DiskFull("The disk is full.")

    rig.boot(JobSpec("mail"))
    rig.failing = {"mail"}
    run = rig.client.enqueue("mail")
    rig.work()
    with monkeypatch.context() as patch:
        patch.setattr(Core, "advance", refuse)
        with pytest.raises(TryAgain):  # The rig reports the failed turn, after which the deletion is made.
            rig.client.delete(run)
    rig.restart()
    assert (rig.client.runs(), found(rig)) == ([], [])


def test_a_run_that_has_started_is_not_starved_for_its_earlier_wait(rig):
    rig.places = 1
    rig.slow, rig.failing = {"export"}, {"report"}
    rig.boot(JobSpec("report", every("1h"), retry=RetryPolicy(attempts=2, backoff=600)), JobSpec("export"))
    rig.client.enqueue("export")
    rig.advance("126m")
    assert found(rig) == [("starved", "report", "", 1)]
    rig.finish()
    rig.client.enqueue("export")
    rig.advance("11m")
    assert found(rig) == []


def test_a_run_that_is_as_long_as_usual_is_not_hung_after_a_restart(rig):
    rig.slow = {"report"}
    rig.boot(MINUTELY)
    rig.advance("330s")
    [task] = rig.running
    rig.engine.pool.end(Outcome(task.run, task.attempt, "succeeded", rig.now - 270, rig.now))
    rig.work()
    rig.restart()
    rig.advance("13m")
    assert found(rig) == []
    rig.advance("2m")
    assert [each.kind for each in rig.client.health()] == ["hung"]
