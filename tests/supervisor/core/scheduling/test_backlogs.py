"""A schedule with many unfinished runs costs no more for each slot than one with few."""

import pytest

from sched_jobs import every
from sched_protocol.jobs import JobSpec, RetryPolicy


@pytest.fixture
def rows_read(rig, monkeypatch):
    counts, read = [], rig.store.database.read

    def counting(*query):
        rows = read(*query)
        counts.append(len(rows))
        return rows

    monkeypatch.setattr(rig.store.database, "read", counting)
    return counts


def test_catch_ups_run_in_order_without_reading_what_waits(rig, rows_read):
    rig.boot(JobSpec("job", every(1), missed="all"))
    rig.client.schedule("job", "tenant", every(1))
    rig.restart(after=100)
    assert rig.slots() == [slot for slot in range(1, 101) for _ in range(2)]
    assert max(rows_read) < 10


def test_a_slot_does_not_read_the_runs_that_it_may_overlap(rig, rows_read):
    rig.boot(JobSpec("job", every(1), overlap="allow"))
    rig.engine.pool.offer([])
    rig.advance(100)
    assert max(rows_read) < 10
    assert rig.client.status().runs["queued"] == 100


def test_a_slot_replaces_a_retry_behind_many_running(rig):
    rig.slow = {"job"}
    rig.boot(JobSpec("job", every(10), overlap="allow", retry=RetryPolicy(attempts=5, backoff=60)))
    rig.advance(50)
    rig.slow, rig.failing = set(), {"job"}
    rig.advance(20)
    assert [run.state for run in rig.client.runs()] == ["queued", "failed", *["running"] * 5]
