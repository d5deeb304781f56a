import pytest

from sched_protocol.jobs import JobSpec
from sched_protocol.pool import messages
from sched_supervisor.core.dispatch.lost_attempts import MOST_WAITING


def add_traced(rig, name, **options):
    rig.add_worker(name, **options)
    worker = rig.worker(name)
    rig.core.worker_events.observe(worker, messages.WorkerReady(worker.id, worker.jobs, is_traced=True))


def lose(rig, name, ending):
    worker = rig.worker(name)
    outcomes = [messages.Outcome(r.id, r.attempts, ending, 1, 2, is_lost=True) for r in worker.runs.values()]
    rig.core.worker_events.observe(worker, messages.AttemptsEnded(worker.id, outcomes))


def reports(rig):
    return [
        (command.worker.partition("@")[0], lost.task.run, lost.is_final)
        for command in rig.core.dispatcher.dispatch()
        if isinstance(command, messages.ReportLost)
        for lost in command.attempts
    ]


def test_a_report_waits_for_an_idle_worker_of_its_queue_and_is_made_once(rig):
    rig.boot(JobSpec("job", on_crash="fail"), workers=0)
    add_traced(rig, "dies")
    add_traced(rig, "busy")
    add_traced(rig, "other", queues=["mail"])
    run = rig.enqueue("job", 2)
    rig.turn()
    lose(rig, "dies", "crashed")

    assert reports(rig) == []
    add_traced(rig, "new")
    assert reports(rig) == [("new", run, True)]
    assert reports(rig) == []


@pytest.mark.parametrize(
    ("ending", "count"), [("suspected", 1), ("interrupted", 0), ("timed_out", MOST_WAITING)]
)
def test_a_worker_that_dies_with_many_runs_makes_few_reports(rig, ending, count):
    rig.boot(JobSpec("job"), workers=0)
    add_traced(rig, "dies", threads=150)
    rig.enqueue("job", 150)
    assert len(rig.turn()["dies"]) == 150
    lose(rig, "dies", ending)
    add_traced(rig, "new")

    assert len(reports(rig)) == count


def test_a_run_that_was_cancelled_on_a_dead_pool_is_reported_as_cancelled(rig):
    rig.boot(JobSpec("job"), workers=0)
    add_traced(rig, "dies")
    run = rig.enqueue("job")
    rig.turn()
    rig.change("cancel", run)
    lose(rig, "dies", "interrupted")
    add_traced(rig, "new")

    [report] = rig.core.dispatcher.dispatch()
    assert [(lost.outcome.ending, lost.is_final) for lost in report.attempts] == [("cancelled", True)]


def test_workers_without_a_tracer_get_neither_details_nor_reports(rig):
    rig.boot(JobSpec("job"), workers=2)
    rig.enqueue("job")
    [command] = rig.core.dispatcher.dispatch()
    lose(rig, "w1", "crashed")

    assert (command.tasks[0].details, reports(rig)) == (None, [])
    add_traced(rig, "new")
    assert reports(rig) == []
