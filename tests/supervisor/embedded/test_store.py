"""A Scheduler that is given a store."""

import subprocess
import sys

import pytest

from sched_jobs import StoreFailed, every
from sched_supervisor import Scheduler
from sched_supervisor.store import Store, StoreError
from tests.harness import wait_until

DAY = 86_400


@pytest.fixture
def store(tmp_path):
    return tmp_path / "jobs.db"


@pytest.mark.parametrize("midnight", [10 * DAY, 40_000 * DAY])
def test_a_restart_keeps_anchors_and_repeats_no_slot(store, midnight):
    def visit(now):
        scheduler = Scheduler(store=store)
        scheduler.daily_at("report", 0, 0, lambda: None, tz="UTC")
        reports = scheduler.run_pending(now)
        scheduler.add_scheduled_job("sweep", every(100))
        for name in (names := scheduler.tick_at(now)):
            scheduler.mark_finished(name, True)
        return reports, len(names)

    visits = [visit(midnight + later) for later in (0, 30, 99, 100, 150, DAY)]
    assert visits == [(1, 0), (0, 0), (0, 0), (0, 1), (0, 0), (1, 1)]


def test_the_hosts_jobs_and_pauses_outlive_the_object(store):
    first = Scheduler(store=store, paused=True)
    first.add_job("job")
    first.flush_checkpoint()
    first.stop()
    second = Scheduler(store=store)
    assert (second.is_paused(), second.tick()) == (True, [])
    second.resume()
    assert second.tick() == ["job"]


def test_a_store_serves_one_scheduler_at_a_time(tmp_path):
    first = Scheduler(store=tmp_path)
    with pytest.raises(StoreError):
        Scheduler(store=tmp_path)
    first.stop()
    Scheduler(store=tmp_path).add_job("job")
    assert first.tick() == ["job"]


def test_what_a_killed_process_was_executing_is_due_again(store):
    script = f"""if True:
        import os
        from sched_supervisor import Scheduler
        scheduler = Scheduler(store={str(store)!r})
        scheduler.add_job("done"), scheduler.add_job("cut off")
        scheduler.tick(), scheduler.mark_finished("done", True)
        os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    scheduler = Scheduler(store=store)
    assert [scheduler.requeue_orphaned_runs(), scheduler.requeue_orphaned_runs()] == [1, 0]
    assert scheduler.tick() == ["cut off"]


def test_a_job_whose_end_could_not_be_stored_is_recorded_later_and_not_repeated(store, monkeypatch):
    def refuse(self):
        raise StoreError("the disk is full")

    scheduler = Scheduler(store=store)
    scheduler.add_job("job", lambda: monkeypatch.setattr(Store, "commit", refuse))
    with pytest.raises(StoreFailed, match="the disk is full"):
        scheduler.run_pending(1000)
    monkeypatch.undo()
    assert scheduler.run_pending(1001) == 0
    assert [(run.state, run.attempts) for run in scheduler.client.runs()] == [("succeeded", 1)]


def test_a_function_that_is_not_registered_again_stops_firing(store):
    Scheduler(store=store).every("removed", 1, lambda: None)
    scheduler = Scheduler(store=store)
    assert (scheduler.tick(), scheduler.pending_count()) == ([], 0)
    assert [run.state for run in scheduler.client.runs()] == ["skipped"]


def test_the_store_may_be_postgresql(postgres_url):
    first = Scheduler(store=postgres_url)
    first.add_job("job")
    first.stop()
    second = Scheduler(store=postgres_url)
    assert (second.tick(), second.mark_finished("job", True)) == (["job"], True)
    second.stop()


def test_a_loop_whose_store_is_deleted_ends_with_the_cause(tmp_path, caplog):
    scheduler = Scheduler(store=tmp_path / "jobs.db")
    scheduler.start()
    (tmp_path / "jobs.db").unlink()

    wait_until(lambda: "has stopped" in caplog.text)

    scheduler.stop()
    assert "deleted or moved" in caplog.text
    assert "try again" not in caplog.text
