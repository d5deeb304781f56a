"""A result comes from memory while it is new and small, and is the same from the store."""

import pytest

from sched_jobs import job
from sched_protocol.errors import UnknownRun
from sched_supervisor.store.tables.history import HistoryTables


@job
def repeat(times):
    return "x" * times


@pytest.fixture
def reads(monkeypatch):
    runs, status = [], HistoryTables.status
    monkeypatch.setattr(HistoryTables, "status", lambda self, run: runs.append(run) or status(self, run))
    return runs


def test_a_new_result_needs_no_read(sched, reads):
    assert repeat.enqueue(3).result() == "xxx"
    assert not reads


def test_large_and_old_results_are_read_from_the_store(sched, reads):
    large = repeat.enqueue(100_000)
    assert large.result() == "x" * 100_000
    runs = [run for times in range(200) if (run := repeat.enqueue(times)).result() == "x" * times]
    assert (len(runs), runs[1].result()) == (200, "x")
    assert reads == [large.id, runs[1].id]


def test_the_result_of_a_deleted_run_is_gone(sched):
    run = repeat.enqueue(1)
    assert run.result() == "x"
    assert run.delete()
    with pytest.raises(UnknownRun):
        run.result()
