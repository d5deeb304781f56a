"""Code changes under a real supervisor, while runs and schedules of the old code wait."""

import json
import os
import signal
from datetime import timedelta

import pytest

from sched_jobs import ReloadFailed, every
from tests.harness import TIMEOUT, wait_until

OLD = """
    import os, time
    from dataclasses import dataclass
    from sched_jobs import job

    @dataclass
    class Order:
        number: int

    @job
    def apologise(run_id):
        return run_id

    @job(retry=3, on_failure=apologise)
    def ship(order: Order):
        return order.number

    @job
    async def mail(to):
        return to

    @job(on_failure=apologise, timeout="100ms", stop_grace=0)
    def hang():
        time.sleep(600)

    @job(on_failure=apologise, max_crashes=2)
    def crash():
        os._exit(1)

    pid = job(name="jobs.pid")(os.getpid)
"""
NEW = OLD.replace("number: int", "number: int\n        country: str").replace("mail(to)", "mail(to, subject)")
MENDED = NEW.replace("country: str", "country: str = 'DE'").replace("subject)", "subject='Hi')")


@pytest.fixture(params=["sqlite", "postgres"])
def host(request, supervisor):
    flags = ["--store", request.getfixturevalue("postgres_url")] if request.param == "postgres" else []
    return supervisor.serve(OLD, *flags)


def deploy(host, source):
    host.write("jobs.py", source)
    host.client.reload()


def is_held(client, run):
    return client.show(run).reason == "arguments_do_not_fit"


def problems(client):
    return "\n".join(problem.text for problem in client.health())


def test_runs_that_do_not_fit_are_found_before_the_deploy_held_after_it_and_go_on_when_it_is_mended(host):
    client = host.client
    client.pause()
    typed = int(host.python("from jobs import *; print(ship.enqueue(Order(7)).id)"))
    runs = [typed, client.enqueue("jobs.ship", {"number": 8}).id, client.enqueue("jobs.mail", bytes(5000)).id]
    assert "OK" in host.sched("check", "jobs").stdout
    host.write("jobs.py", NEW)

    checked = host.sched("check", "jobs", check=False)
    assert (checked.returncode, "OK" in checked.stdout) == (1, False)
    assert "2 runs (1, 2) would be held: jobs.ship: argument 'order'" in checked.stderr
    assert "1 run (3) would be held: jobs.mail(to, subject): missing" in checked.stderr

    client.reload()
    client.resume()
    for restarts in False, True:
        if restarts:
            host.kill()
            host.restart()
        wait_until(lambda: all(is_held(client, run) for run in runs) and len(client.health()) == 2)
    wait_until(lambda: {(run.state, run.attempts) for run in client.runs()} == {("queued", 0)})
    assert client.enqueue("jobs.mail", "a", "fits").result(TIMEOUT) == "a"
    wait_until(lambda: "'country'" in host.sched("health", check=False).stdout)
    wait_until(lambda: "Run 3 of jobs.mail is held" in host.sched("why", "jobs.mail").stdout)

    deploy(host, MENDED)
    assert [client.get(run).result(TIMEOUT) for run in runs] == [7, 8, bytes(5000)]
    assert {(run.attempts, run.error, run.reason) for run in client.runs()} == {(1, None, None)}
    assert not client.health()


def test_delayed_runs_and_schedules_are_named_at_the_deploy_and_keep_their_times(host):
    client = host.client
    later = client.using(delay="1h").enqueue("jobs.mail", "a")
    due_at = later.status().due_at
    client.schedule("jobs.mail", "digest", every(timedelta(days=1)), args=("a",))
    host.write("jobs.py", NEW)
    [record] = [
        each
        for each in json.loads(host.sched("check", "jobs", "--json", check=False).stdout)
        if each["misfits"]
    ]
    assert [(misfit["runs"], misfit["schedules"]) for misfit in record["misfits"]] == [([1], ["digest"])]

    client.reload()

    wait_until(lambda: "The schedule digest of jobs.mail cannot run" in problems(client))
    assert is_held(client, later)
    host.stop()
    host.restart()
    wait_until(lambda: "schedule digest" in problems(client) and "Run 1" in problems(client))
    deploy(host, OLD)
    wait_until(lambda: not client.health())
    assert (later.status().state, later.status().due_at) == ("queued", due_at)


@pytest.mark.parametrize("mend", ["code", "schedule"])
def test_a_schedule_that_does_not_fit_holds_one_run_and_explains_its_other_slots(host, mend):
    client = host.client
    deploy(host, NEW.replace("retry=3,", "retry=3, overlap='allow',"))

    client.schedule("jobs.ship", "often", every("100ms"), args=({"number": 7},))

    wait_until(lambda: [run for run in client.runs(state="skipped") if run.reason == "arguments_do_not_fit"])
    assert "(schedule often) is held" in problems(client)
    assert not client.runs(state="failed")
    if mend == "code":
        deploy(host, MENDED)
    else:
        client.schedule("jobs.ship", "often", every("100ms"), args=({"number": 7, "country": "FR"},))
    wait_until(lambda: client.runs(state="succeeded") and not client.health())


def test_on_failure_fires_once_after_a_timeout_and_after_the_last_crash(host):
    client = host.client
    failed = [client.enqueue(f"jobs.{name}").wait(TIMEOUT).id for name in ("hang", "crash")]
    host.kill()
    host.restart()

    assert [client.get(run).result(TIMEOUT) for run in client.runs(job="jobs.apologise")] == failed[::-1]


def test_the_check_notes_runs_of_a_job_that_has_gone_and_follows_an_alias(supervisor):
    client = supervisor.serve(OLD).client
    client.using(delay="1h").enqueue_many("jobs.mail", [("a",)] * 1200)

    supervisor.write("jobs.py", OLD.replace("def mail(to)", "def post(to, subject)"))
    assert "lacks jobs.mail, which has 1,200 queued runs" in supervisor.sched("check", "jobs").stderr
    renamed = "@job(aliases='jobs.mail')\n    def post(to, subject)"
    supervisor.write("jobs.py", OLD.replace("@job\n    async def mail(to)", renamed))
    assert "1,200 runs (1, 2, 3, 4, 5, ...)" in supervisor.sched("check", "jobs", check=False).stderr
    supervisor.stop()
    assert "were not checked" in supervisor.sched("check", "jobs").stderr


def test_after_a_failed_reload_health_fails_at_once_and_no_worker_is_recycled(supervisor):
    client = supervisor.serve(OLD, "--max-runs", 2, "--max-memory", "1MB", workers=1).client
    [worker] = supervisor.worker_pids()

    with pytest.raises(ReloadFailed):
        deploy(supervisor, "1 / 0")

    assert [problem.kind for problem in client.health()] == ["boot"]
    assert "cannot be replaced" in problems(client)
    assert {client.enqueue("jobs.pid").result(TIMEOUT) for _ in range(5)} == {worker}
    assert client.enqueue("jobs.mail", "a").result(TIMEOUT) == "a"
    deploy(supervisor, OLD)
    assert not client.health()
    assert len({client.enqueue("jobs.pid").result(TIMEOUT) for _ in range(2)} - {worker}) == 2


def test_health_recovers_from_a_failed_reload_when_a_replacement_boots(supervisor):
    client = supervisor.serve(OLD, workers=1).client
    with pytest.raises(ReloadFailed):
        deploy(supervisor, "1 / 0")
    supervisor.write("jobs.py", OLD)

    os.kill(supervisor.worker_pids()[0], signal.SIGKILL)

    wait_until(lambda: not client.health())


def test_a_schedule_that_was_mended_while_its_old_run_was_queued_goes_on(supervisor):
    client = supervisor.serve(OLD, "--queues", "other").client
    client.schedule("jobs.mail", "often", every("100ms"), args=("a",))
    wait_until(lambda: client.runs(state="queued"))
    deploy(supervisor, NEW)
    client.schedule("jobs.mail", "often", every("100ms"), args=("a", "Hi"))
    supervisor.stop()

    supervisor.start("jobs")

    wait_until(lambda: client.runs(state="succeeded") and not client.health())
