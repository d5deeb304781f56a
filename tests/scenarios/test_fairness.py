"""Real workers, with a backlog that would take them minutes."""

from tests.harness import TIMEOUT, wait_until

JOBS = """
    import os, time
    from sched_jobs import every, job

    def note(text):
        with open("notes", "a") as file:
            file.write(f"{text}\\n")

    @job(every("100ms"))
    def tick():
        note("tick")

    @job
    def work(tenant):
        note(tenant)
        time.sleep(0.05)

    @job
    def poison():
        os._exit(3)

    @job
    def spoil():
        note("spoil")
        os.nice(1)

    @job
    def quick():
        note("quick")
        time.sleep(0.002)
"""


def test_slots_and_a_quiet_tenant_pass_a_backlog(supervisor):
    client = supervisor.serve(JOBS).client
    client.pause()
    client.using(limit_key="noisy").enqueue_many("jobs.work", [("noisy",)] * 10_000)
    quiet = client.using(limit_key="quiet").enqueue("jobs.work", "quiet")
    ticks = supervisor.lines("notes").count("tick")
    client.resume()

    quiet.result(TIMEOUT)
    wait_until(lambda: supervisor.lines("notes").count("tick") >= ticks + 5)

    assert client.status().runs["queued"] > 5000
    status = quiet.status()
    assert (
        sum(run.finished_at < status.started_at for run in client.runs(job="jobs.work", state="succeeded"))
        < 100
    )


def test_a_job_that_keeps_killing_its_workers_is_held_back_and_others_run(supervisor):
    client = supervisor.serve(JOBS).client
    client.enqueue_many("jobs.poison", [()] * 10_000)
    wait_until(lambda: any("keep killing their workers" in hold for hold in client.why("jobs.poison").holds))
    ticks = supervisor.lines("notes").count("tick")

    client.enqueue_many("jobs.work", [("tenant",)] * 10)[-1].result(TIMEOUT)

    wait_until(lambda: supervisor.lines("notes").count("tick") >= ticks + 5)


def test_a_job_that_spoils_each_worker_pays_for_the_boots(supervisor):
    client = supervisor.serve(JOBS).client
    client.pause()
    client.enqueue_many("jobs.spoil", [()] * 1000)
    last = client.enqueue_many("jobs.quick", [()] * 50)[-1]
    client.resume()

    last.result(TIMEOUT)

    assert supervisor.lines("notes").count("spoil") < 20
