"""Limits, a schedule's options and pause, and a crash loop, through a real kill and a real failover."""

import pytest

from sched_jobs import every
from tests.harness import TIMEOUT, wait_until

JOBS = """
    import os, time
    from sched_jobs import Limit, context, job

    quota = Limit("quota", rate="1/h")
    single = Limit("single", concurrency=1)

    @job(limit=quota)
    def charge(): ...

    @job(limit=quota)
    def refund(): ...

    def wait_for_release():
        while not os.path.exists({release!r}):
            time.sleep(0.01)

    @job(limit=single)
    def export():
        wait_for_release()

    @job(limit=single)
    def restore():
        wait_for_release()

    @job
    def report():
        return context().meta

    @job
    def poison():
        os._exit(3)
"""


def wait_for_hold(client, text, *jobs):
    """Until the text is among the holds of any of the jobs."""
    wait_until(lambda: any(text in hold for job in jobs for hold in client.why(job).holds), what=repr(text))


@pytest.mark.parametrize("kind", ["restart", "failover"])
def test_each_hold_outlasts_the_supervisor_and_is_explained(new_supervisor, request, tmp_path, kind):
    release = tmp_path / "release"
    source = JOBS.format(release=str(release))
    store = (
        ["--store", request.getfixturevalue("postgres_url"), "--lease", "5s"] if kind == "failover" else []
    )
    old = new_supervisor().serve(source, *store)
    new = new_supervisor().serve(source, *store, wait=False) if store else old
    tenant = old.client.using(limit_key="acme")
    tenant.enqueue("jobs.charge").result(TIMEOUT)
    refund = tenant.enqueue("jobs.refund").id
    singles = [tenant.enqueue(job).id for job in ("jobs.export", "jobs.restore")]
    old.client.pause("jobs.poison")
    old.client.enqueue_many("jobs.poison", [()] * 100)
    old.client.pause(queue="bulk")
    tenant.using(queue="bulk", priority=3, meta={"plan": "gold"}).schedule("jobs.report", "acme", every("1s"))
    old.client.pause("jobs.report", schedule="acme")
    old.client.resume(queue="bulk")
    wait_for_hold(old.client, "concurrency limit", "jobs.restore")

    old.kill()
    if not store:
        new.restart()
    client = new.client
    wait_until(lambda: client.status().ready, what="a supervisor to lead")

    wait_for_hold(
        client, "quota, which it shares, is at its rate limit of 1 in 1h for key acme", "jobs.refund"
    )
    wait_for_hold(client, "concurrency limit of 1 for key acme", "jobs.export", "jobs.restore")
    assert len(client.runs(state="running")) <= 1
    release.touch()
    first, second = sorted((client.get(run).wait(TIMEOUT) for run in singles), key=lambda run: run.started_at)
    assert first.state == second.state == "succeeded"
    assert first.finished_at <= second.started_at

    wait_for_hold(client, "Slots have passed in the pause", "jobs.report")
    assert client.runs(schedule="acme") == []
    client.resume("jobs.report", schedule="acme")
    slot = wait_until(lambda: client.runs(schedule="acme", state="succeeded"))[0]
    assert (slot.queue, slot.priority, slot.limit_key) == ("bulk", 3, "acme")
    assert client.get(slot.id).result(TIMEOUT) == {"plan": "gold"}

    client.resume("jobs.poison")
    wait_for_hold(client, "keep killing their workers", "jobs.poison")
    assert client.get(refund).status().state == "queued"
