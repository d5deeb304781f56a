"""A run that is `running` with no worker behind it is found and mended, wherever it was lost."""

import pytest

JOBS = """
    import asyncio
    from sched_jobs import job

    def note():
        with open("executed", "a") as file:
            file.write("x\\n")

    @job
    def plain():
        note()

    @job
    async def awaits():
        note()

    @job
    async def lingers():
        await asyncio.sleep(0.3)
"""

FAULT = """
    import os
    from sched_worker.child import connection
    from sched_worker.pool import pool
    from sched_worker.pool.accounting import audit
    from sched_worker.pool.workers import manager, socket

    audit._AUDIT_SECONDS = manager._INSPECT_SECONDS = pool._UNLEASED_HEARTBEAT = 0.02

    def lose_first(owner, method, *kinds):
        real = getattr(owner, method)

        def faulty(*args):
            if type(args[-1]).__name__ in kinds and not os.path.exists("lost"):
                open("lost", "w").close()
            else:
                real(*args)

        setattr(owner, method, faulty)
"""

LOSSES = {
    "command to the pool": 'lose_first(manager.WorkerManager, "apply", "Execute")',
    "message to the worker": 'lose_first(socket.WorkerSocket, "send", "Batch", "Start")',
    "message from the worker": 'lose_first(connection.PoolConnection, "send", "RunsDone")',
    "event in the pool": 'lose_first(pool.Pool, "_emit", "AttemptsEnded")',
}


def serve(supervisor, fault=""):
    """Python imports `sitecustomize` in the supervisor and in each worker."""
    site = supervisor.write("site/sitecustomize.py", f"{FAULT}\n    {fault}\n").parent
    return supervisor.serve(JOBS, workers=1, env={"PYTHONPATH": str(site)}).client


@pytest.mark.parametrize("name", ["plain", "awaits"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_run_finishes(supervisor, loss, name):
    run = serve(supervisor, LOSSES[loss]).enqueue(f"jobs.{name}")

    assert run.wait(30).state == "succeeded"
    assert (supervisor.folder / "lost").exists()
    outcome_is_gone = loss == "event in the pool" or (loss, name) == ("message from the worker", "awaits")
    assert len(supervisor.lines("executed")) == 1 + outcome_is_gone


def test_a_run_whose_task_dies_without_a_report_runs_again(supervisor):
    fault = 'lose_first(connection.OutcomeSender, "report", "Outcome")'
    run = serve(supervisor, fault).enqueue("jobs.awaits")

    assert [attempt.ending for attempt in run.wait(30).history] == ["interrupted", "succeeded"]
    supervisor.wait_for_log("has lost track of run 1")


def test_runs_that_come_and_go_are_never_taken_for_lost(supervisor):
    client = serve(supervisor)
    workers = supervisor.worker_pids()

    runs = [
        run
        for name in ("lingers", "awaits", "plain")
        for run in client.enqueue_many(f"jobs.{name}", [()] * 300)
    ]

    assert {run.wait(60).attempts for run in runs} == {1}
    assert supervisor.worker_pids() == workers
    assert "no worker here holds" not in supervisor.log
