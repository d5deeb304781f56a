"""Runs are found by their text or their error, and a change does what was counted."""

import re
import subprocess
import time
from contextlib import closing

import pytest

from sched_protocol.schedules import every
from sched_supervisor.cli.output import text
from tests.harness import TIMEOUT, Supervisor, program, wait_until

JOBS = """
    import os, time
    from sched_jobs import context, job, workflow

    @job
    def pay(order, error=None):
        if error and not os.path.exists("mended"):
            raise RuntimeError(error)

    @job(stop_grace="40s")
    def slow(path, **progress):
        context().progress(**progress)
        while not os.path.exists(path):
            time.sleep(0.01)

    @job(queue="mail")
    def send():
        pass

    @workflow
    def approve():
        context().receive("first")
        context().receive("second")
"""


@pytest.fixture(scope="module")
def shared_supervisor(tmp_path_factory):
    with closing(Supervisor(tmp_path_factory.mktemp("finding"))) as supervisor:
        yield supervisor.serve(JOBS)


@pytest.fixture
def client(served):
    yield served.client
    for scope in {}, {"queue": "mail"}, {"job": "jobs.send"}, {"job": "jobs.slow"}:
        served.client.resume(**scope)
    for schedule in served.client.schedules():
        served.client.unschedule(schedule.job, schedule.name)


@pytest.fixture
def slow(client, folder):
    """Starts a run that ignores a cancel until the test is over."""

    def start(**progress):
        run = client.enqueue("jobs.slow", str(folder / "end"), **progress or {"done": 1})
        wait_until(lambda: run.status().progress)
        return run

    yield start
    (folder / "end").touch()


def fail(client, *errors):
    runs = client.enqueue_many("jobs.pay", list(enumerate(errors)))
    return [run.wait(TIMEOUT).id for run in runs]


def test_a_search_selects_runs_for_a_list_and_for_each_change(cli, listing, client):
    wanted, other = client.using(delay="1h").enqueue_many("jobs.pay", [("Ada@example.org",), ("bob",)])
    assert [run["id"] for run in listing("runs", "--search", "ada@")] == [wanted.id]
    assert "'Ada@example.org'" in cli("runs", "--search", "ada@").stdout
    assert cli("cancel", "--search", "ada@").stdout == "Cancelled 1 run.\n"
    assert cli("retry", "--search", "ada@").stdout == "Retried 1 run.\n"
    wanted.wait(TIMEOUT)
    assert "must have 1 to" in cli("delete", "--search", " ", code=2).stderr
    assert cli("delete", "--search", "ada@").stdout == "Deleted 1 run.\n"
    assert [run.id for run in client.runs()] == [other.id]


def test_a_table_prints_its_first_rows_before_the_search_has_ended(capsys, monkeypatch):
    def pages():
        yield [(1, "first")]
        assert capsys.readouterr().out == "RUN  NOTE\n1    first\n"
        yield []
        yield [(2, "second")]

    monkeypatch.setattr(text, "_GATHER_SECONDS", 0)
    assert text.paged_table(["RUN", "NOTE"], pages(), "") == 2
    assert capsys.readouterr().out == "2    second\n"


@pytest.mark.parametrize("error", ["it's `no` $order", "no\x1b[2J\ab\u00f6x"])
def test_failures_are_grouped_and_the_printed_command_changes_just_its_group(
    cli, listing, client, served, error
):
    [other] = fail(client, "timed out")
    fail(client, f"{error} 17", f"{error} 18")
    assert [group["count"] for group in listing("failures")] == [2, 1]
    shown = cli("failures", "--since", "1h").stdout
    assert shown.startswith("2 runs of jobs.pay: RuntimeError: ")
    assert all(line.isprintable() for line in shown.splitlines())
    command = re.search(r"Retry: +sched retry (.*--since 1h.*)", shown)[1]
    done = served.run("bash", "-c", f"{program('sched')} delete {command}", input="y\n")
    assert done.stdout == "Deleted 2 runs.\n"
    assert [run.id for run in client.runs()] == [other]


def test_a_confirmed_change_spares_the_runs_that_came_after_the_count(client):
    counted = fail(client, "a", "b", "c")
    command = [program("sched"), "delete", "--state", "failed", "--ask"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as asking:
        assert asking.stderr.read(len("Delete 3 runs")) == "Delete 3 runs"
        later = fail(client, "d", "e")
        client.delete(counted[0])
        said, remarks = asking.communicate("y\n", TIMEOUT)
    assert said.strip() == "Deleted 2 runs."
    assert "leaves out 1 run" in remarks
    assert sorted(run.id for run in client.runs()) == later


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_anything_but_yes_changes_nothing(client, served, answer):
    run = client.using(delay="1h").enqueue("jobs.send")
    refused = served.sched("delete", "--queue", "mail", "--ask", input=answer, check=False)
    assert refused.returncode == 1
    assert "Queued runs that are deleted never run" in refused.stderr
    assert run.status().state == "queued"


def test_a_cancelled_run_is_stopping_for_as_long_as_its_grace_lasts(cli, client, slow):
    run = slow()
    client.using(delay="1h").enqueue("jobs.slow", "never")
    assert cli("cancel", "--job", "jobs.slow").stdout == f"Cancelled 1 run.\nStopping 1 run: {run.id}.\n"
    assert cli("cancel", run.id).stdout == f"Stopping 1 run: {run.id}.\n"
    assert re.search(rf"^{run.id} +jobs.slow +stopping", cli("runs").stdout, re.MULTILINE)
    assert re.search("State: +stopping", cli("show", run.id).stdout)


@pytest.mark.parametrize(("progress", "shown"), [({"done": 1}, "1 done"), ({"total": 9}, "?/9")])
def test_progress_that_lacks_a_part_claims_no_share(cli, slow, progress, shown):
    assert cli("show", slow(**progress).id).stdout.count(f"  {shown}\n") == 1


def test_a_resume_under_a_wider_pause_says_that_it_stays_paused(cli, client, slow):
    slow()
    client.pause()
    for scope in ["jobs.slow"], ["--queue", "mail"]:
        said = cli("resume", *scope).stdout
        assert "Resumed" not in said
        assert "stays paused:\n  Everything is paused: `sched resume`" in said
    assert re.search(r"jobs.slow +running,paused", cli("jobs").stdout)
    client.pause(queue="mail")
    client.pause("jobs.slow")
    assert "still holds jobs.send, jobs.slow" in cli("resume").stderr
    assert "`sched resume --queue mail` lets it go on" in cli("resume", "jobs.send").stdout
    assert cli("resume", "jobs.slow").output == "Resumed jobs.slow.\n"


def test_an_attempt_has_waited_only_since_it_was_due(cli, listing, client):
    [run] = fail(client, "no")
    client.retry(run)
    first, second = client.get(run).wait(TIMEOUT).history
    assert second.due_at >= first.finished_at
    assert cli("show", run).stdout.count("Waited:") == 2


def test_a_queued_run_is_told_its_own_cause(cli, listing, client):
    client.pause(queue="mail")
    held, delayed = client.enqueue("jobs.send"), client.using(delay="1h").enqueue("jobs.pay", 1)
    assert "sched resume --queue mail" in cli("show", held.id).stdout
    assert "mail" in listing("show", held.id)["holds"][0]
    assert "paused" not in cli("show", delayed.id).stdout


def test_a_workflow_shows_its_messages(cli, listing, client):
    run = client.enqueue("jobs.approve")
    run.send("first", {"by": "ada"})
    assert re.search(r"Messages:\n  .*  first  \{'by': 'ada'\}", cli("show", run.id).stdout)
    assert [each["name"] for each in listing("show", run.id)["messages"]] == ["first"]
    run.send("second")
    run.wait(TIMEOUT)


def test_times_name_their_zone_in_full(client, served, monkeypatch):
    [run] = fail(client, "no")
    client.schedule("jobs.send", "daily", every("24h"))
    monkeypatch.setitem(served.env, "TZ", "Asia/Shanghai")
    days = "--from", "2026-03-01T00:00Z", "--to", "2026-03-03T00:00Z"
    for words in (
        ["runs"],
        ["show", run],
        ["why", "jobs.pay"],
        ["schedule", "list"],
        ["backfill", "jobs.send", *days, "--dry-run"],
    ):
        shown = served.sched(*words).stdout
        assert "Asia/Shanghai" in shown
        assert "CST" not in shown


def test_every_command_tells_of_a_schedule_that_keeps_failing(cli, listing, client):
    client.schedule("jobs.pay", "good", every("50ms"), [1])
    client.schedule("jobs.pay", "bad", every("50ms"), [2, "card declined"])
    wait_until(lambda: any(each.schedule == "bad" and each.count > 2 for each in client.health()))
    for shown in cli("health").stdout, cli("why", "jobs.pay").stdout:
        assert re.search(r"bad.*card declined.*\n +Since 2.*`sched show \d+`", shown)
        assert "Nothing holds" not in shown
        assert "Healthy" not in shown
    [problem] = (each for each in listing("health") if each["schedule"] == "bad")
    assert (problem["is_warning"], problem["kind"]) == (True, "failing")
    assert problem["since"]
    assert re.search(r"jobs.pay +(running,)?failing", cli("jobs").stdout)
    [_, row] = cli("schedule", "list", "--search", "declined").stdout.splitlines()
    assert re.search(r"bad .* run \d+ failed .*, \d+ in a row", row)

    client.unschedule("jobs.pay", "bad")
    wait_until(lambda: cli("health").stdout == "Healthy.\n")
    assert "failing" not in cli("jobs").stdout


def test_slots_that_passed_in_a_pause_are_listed_as_missed_at_their_own_times(cli, client):
    client.pause("jobs.send")
    first = client.schedule("jobs.send", "often", every("20ms")).next_at
    assert "job paused" in cli("schedule", "list").stdout
    wait_until(lambda: time.time() > first.timestamp() + 0.1)
    client.resume("jobs.send")
    [missed] = wait_until(lambda: [run for run in client.runs(state="skipped") if run.scheduled_for == first])
    when = f"{first.astimezone():%Y-%m-%d %H:%M:%S}"
    listed = cli("runs", "--state", "skipped", "--limit", 0).stdout
    assert re.search(rf"^{missed.id} +jobs.send +missed +0 +{when} .* slots, to ", listed, re.MULTILINE)
    assert f"slots, from {when} to " in cli("show", missed.id).stdout


def test_a_job_has_no_next_slot_while_each_schedule_is_held_or_paused(supervisor):
    def next_slot():
        return supervisor.sched("jobs").stdout.splitlines()[1].split()[2]

    source = "from sched_jobs import job\n@job\ndef pay({}): pass"
    client = supervisor.serve(source.format("*orders"), workers=1).client
    client.schedule("jobs.pay", "unfit", every("1h"), [7])
    client.schedule("jobs.pay", "fit", every("1h"))
    supervisor.write("jobs.py", source.format(""))
    client.reload()
    wait_until(lambda: client.jobs()[0].held_schedules == 1)
    client.pause("jobs.pay", schedule="unfit")
    assert next_slot() == "in"
    client.resume("jobs.pay", schedule="unfit")
    client.pause("jobs.pay", schedule="fit")
    assert next_slot() == "held"
