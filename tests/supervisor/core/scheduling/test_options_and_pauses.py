"""A stored schedule takes the options of `using()`, and can be paused by itself."""

import pytest

from sched_jobs import InvalidRequest, context, daily, every, job
from sched_protocol.jobs import JobSpec, SlotOptions


def started(rig):
    """The schedule and the slot of each attempt."""
    return [
        (rig.client.show(task.run).schedule, slot)
        for task, slot in zip(rig.started, rig.slots(), strict=True)
    ]


def test_each_run_has_the_options_also_after_a_restart(rig):
    rig.boot(JobSpec("job", priority=5))
    options = {"queue": "bulk", "priority": 0, "timeout": 7.0, "limit_key": "7", "meta": {"tenant": "7"}}
    rig.client.using(**options).schedule("job", "tenant", every(10))
    rig.restart()
    rig.advance(10)
    [task] = rig.started
    [run] = rig.store.runs.get([task.run])
    assert (run.queue, run.priority, run.limit_key, task.timeout) == ("bulk", 0, "7", 7)
    assert rig.client.show(run.id).meta == {"tenant": "7"}
    assert [each.options for each in rig.client.schedules()] == [SlotOptions(**options)]


def test_a_job_gives_its_options_to_a_schedule(sched):
    @job
    def report(tenant):
        return context().meta

    report.using(queue="bulk", meta={"a": "b"}).schedule("tenant-7", daily("08:00", tz="UTC"), args=(7,))
    sched.advance("1d")
    assert [(run.queue, run.result) for run in sched.runs(report)] == [("bulk", {"a": "b"})]


def test_storing_it_again_changes_its_options_and_keeps_its_time(rig):
    rig.boot(JobSpec("job"))
    rig.client.using(queue="bulk").schedule("job", "tenant", every(10))
    rig.advance(15)
    rig.client.schedule("job", "tenant", every(10))
    rig.advance(5)
    assert rig.slots() == [10, 20]
    assert [run.queue for run in rig.client.runs()] == ["default", "bulk"]


@pytest.mark.parametrize("option", [{"delay": 5}, {"unique": "key"}, {"after": 1}])
def test_an_option_of_a_single_run_is_refused(rig, option):
    rig.boot(JobSpec("job"))
    with pytest.raises(ValueError, match=f"a schedule cannot take {next(iter(option))}"):
        rig.client.using(**option).schedule("job", "tenant", every(10))
    assert rig.client.schedules() == []


def test_a_pause_holds_one_schedule_through_edits_restarts_and_other_resumes(rig):
    rig.boot(JobSpec("job"))
    for name in "ab":
        rig.client.schedule("job", name, every(10))
    rig.client.pause("job", schedule="a")
    rig.advance(10)
    assert rig.client.schedule("job", "a", every(5)).paused
    rig.restart()
    rig.client.resume("job")
    rig.advance(17)
    assert started(rig) == [("b", 10), ("b", 20)]
    assert [slot.schedule for slot in rig.client.slots("job", 2)] == ["b", "b"]
    why = rig.client.why("job")
    assert why.job.next_at.timestamp() == rig.origin + 30
    assert why.holds == [
        "The schedule a is paused: `sched resume job --schedule a` lets it go on.",
        'Slots have passed in the pause. When it ends, the latest will run (missed="latest").',
    ]

    rig.client.resume("job", schedule="a")
    rig.work()
    assert started(rig)[2:] == [("a", 25)]
    assert rig.skipped()[-1] == (15, 20, 2, 'missed while paused (missed="latest")')


def test_the_schedule_in_the_code_is_paused_by_the_empty_name_and_enqueues_go_on(rig):
    rig.boot(JobSpec("job", every(10)))
    rig.client.pause("job", schedule="")
    rig.restart(JobSpec("job", every(5)))
    run = rig.client.enqueue("job")
    rig.advance(30)
    assert [task.run for task in rig.started] == [run.id]


def test_a_schedule_follows_the_pause_of_its_own_queue_and_not_the_jobs(rig):
    rig.boot(JobSpec("job"))
    rig.client.using(queue="bulk").schedule("job", "bulk", every(10))
    rig.client.pause(queue="default")
    rig.advance(10)
    rig.client.pause(queue="bulk")
    rig.advance(25)
    rig.client.resume(queue="default")
    rig.work()
    assert rig.slots() == [10]
    assert "Queue bulk is paused: `sched resume --queue bulk` lets it go on." in rig.client.why("job").holds
    rig.client.resume(queue="bulk")
    rig.work()
    assert rig.slots() == [10, 30]


def test_pausing_a_schedule_that_does_not_exist_says_so(rig):
    rig.boot(JobSpec("job"))
    with pytest.raises(InvalidRequest, match="job has no schedule named '7'"):
        rig.client.pause("job", schedule=7)
    with pytest.raises(ValueError, match="goes with the name of its job"):
        rig.client.pause(schedule="a")


def test_a_start_does_not_blame_the_slots_of_a_pause_on_an_outage(rig):
    rig.boot(JobSpec("job", every(10, run_at_start=True), missed="skip"))
    rig.client.pause("job", schedule="")
    rig.advance(35)
    rig.restart()
    assert rig.skipped() == [(10, 30, 3, 'missed while paused (missed="skip")')]
