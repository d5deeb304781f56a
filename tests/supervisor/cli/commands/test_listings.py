import os
import pty
import subprocess
from contextlib import suppress
from datetime import datetime, timedelta

import pytest

from tests.harness import program, wait_until

pytestmark = pytest.mark.usefixtures("served")

HOSTILE = "[bold]x[/nope] \x1b]0;title\x07\x9b2J\u202e"


def on_terminal(*words):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200", "NO_COLOR": ""}
    shown = b""
    with subprocess.Popen([program("sched"), *words], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen, suppress(OSError):
            while chunk := screen.read(4096):
                shown += chunk
    return shown.decode()


def test_jobs_have_their_state_and_next_slot(cli, listing):
    jobs = {job["name"]: job for job in listing("jobs")}
    assert (jobs["jobs.send"]["state"], jobs["jobs.send"]["next_at"]) == ("idle", None)
    assert jobs["jobs.yearly"]["next_at"].endswith("-12-31T17:30:00+00:00")
    assert "cron 30 2 1 1 * Asia/Tokyo" in cli("jobs").stdout


def test_workers_show_what_they_run(cli, listing, served):
    run = served.client.enqueue("jobs.held", "never")
    wait_until(lambda: run.status().progress)
    workers = listing("workers")
    assert sorted(worker["state"] for worker in workers) == ["busy", "idle"]
    assert {worker["pid"] for worker in workers} == set(served.worker_pids())
    assert f"jobs.held (run {run.id})" in cli("workers").stdout


def test_queues_show_their_depth(cli, listing, served):
    served.client.using(delay="1h").enqueue("jobs.send", "a")
    assert {queue["name"]: queue["delayed"] for queue in listing("queues")} == {"default": 0, "mail": 1}
    assert cli("queues").stdout.splitlines()[-1].split() == ["mail", "active", "0", "1", "0", "0", "2"]


def test_runs_are_filtered_and_newest_first(listing, served):
    failed = served.client.enqueue("jobs.fail", "oops").wait(60)
    queued = served.client.using(delay="1h").enqueue("jobs.send", "a")

    def ids(*words):
        return [run["id"] for run in listing("runs", *words)]

    assert ids() == ids("--since", "1h") == [queued.id, failed.id]
    assert ids("--limit", 1) == ids("--job", "jobs.send") == ids("--queue", "mail") == [queued.id]
    assert ids("--since", (datetime.now().astimezone() + timedelta(days=1)).isoformat()) == []
    (run,) = listing("runs", "--state", "failed")
    assert (run["job"], run["attempts"], run["error"]) == ("jobs.fail", 2, "RuntimeError: oops")


def test_a_table_that_is_cut_says_so_and_json_is_cut_only_on_request(cli, listing, served):
    runs = served.client.using(delay="1h").enqueue_many("jobs.echo", [()] * 1002)
    cut = cli("runs")
    assert len(cut.stdout.splitlines()) == 1 + 50
    assert "--limit 0 lists all" in cut.stderr
    assert [run["id"] for run in listing("runs")] == [run.id for run in reversed(runs)]
    assert (len(listing("runs", "--limit", 1001)), len(listing("runs", "--limit", 0))) == (1001, 1002)


def test_an_empty_listing_points_out_a_misspelt_job(cli):
    empty = cli("runs", "--job", "jobs.ecko", "--json")
    assert empty.stdout == "[]\n"
    assert "Did you mean jobs.echo" in empty.stderr


def test_show_has_the_call_and_every_attempt(cli, listing, served):
    run = served.client.enqueue("jobs.fail", message="oops").wait(60)
    shown = cli("show", run.id).stdout
    for part in "message='oops'", "Attempt 1: raised", "Attempt 2: raised", "raise RuntimeError(message)":
        assert part in shown
    assert listing("show", run.id)["kwargs"] == {"message": "oops"}


def test_an_unknown_run_is_not_found(cli):
    assert "not in the history" in cli("show", 10**9, code=4).stderr
    assert "id is a number" in cli("logs", "jobs.echo", code=2).stderr


def test_users_text_stays_text_in_every_command(cli, served):
    client = served.client
    run = client.enqueue("jobs.fail", HOSTILE).wait(60)
    client.using(queue=HOSTILE + "\nforged", delay="1h").enqueue("jobs.echo")
    for words in ["runs"], ["queues"], ["show", run.id], ["logs", run.id], ["why", "jobs.fail"]:
        for shown in cli(*words).output, cli(*words, "--json").output:
            assert "[bold]x[/nope]" in shown
            assert all(line.isprintable() and not line.startswith("forged") for line in shown.split("\n"))
    assert r"\x1b]0;title" in cli("why", HOSTILE, code=4).stderr


def test_a_terminal_gets_colours_but_no_markup_or_escapes_of_users(served):
    served.client.enqueue("jobs.fail", HOSTILE).wait(60)
    shown = on_terminal("runs")
    assert "\x1b[31mfailed" in shown
    assert r"[bold]x[/nope] \x1b]0;title\x07\x9b2J\u202e" in shown


def test_a_terminal_gets_a_progress_bar(served):
    shown = on_terminal("run", "jobs.echo", "7", "--wait")
    assert "━" in shown
    assert "[[7], {}]" in shown


def test_a_reader_that_leaves_causes_no_traceback(spawn):
    lister = spawn("jobs")
    lister.stdout.close()
    assert lister.stderr.read() == ""
