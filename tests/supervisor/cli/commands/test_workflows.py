"""The commands that show and steer workflows."""

import re
import textwrap
from contextlib import closing

import pytest
from click.shell_completion import ShellComplete

from sched_supervisor.cli.sched import main
from tests.harness import TIMEOUT, Supervisor, wait_until

JOBS = textwrap.dedent("""
    from pathlib import Path
    from sched_jobs import Cancelled, context, job, workflow

    @job
    def echo(value):
        print("in a step")
        return value

    @job
    def ship(box):
        if box < 0:
            raise ValueError("no such\\x1b[2J box")

    @workflow
    def approve(name="approved"):
        print("before")
        echo(1)
        try:
            return context().receive(name, timeout="3d")
        except Cancelled:
            context().receive("tidied")
            raise
        finally:
            print("after")

    @workflow
    def fulfil(boxes):
        approval = approve.enqueue()
        ship.enqueue_many([(-1,)] * 10)
        ship.using(delay="1h").enqueue(0)
        ship.enqueue_many([(box,) for box in range(boxes)])
        return approval.result()

    @workflow
    def nest(depth):
        return nest(depth - 1) if depth else context().sleep("1h")

    @workflow
    def fickle():
        echo(Path("value").read_text())
        return context().receive("go")

    @workflow
    def double(value):
        return echo(value) + echo(value)

    kinds = [job(name=f"kind-{number}")(lambda: None) for number in range(45)]

    @workflow
    def varied():
        ship.enqueue(-1).wait()
        for step in [kind.enqueue() for kind in kinds]:
            step.wait()
""")


@pytest.fixture(scope="module")
def shared_supervisor(tmp_path_factory):
    with closing(Supervisor(tmp_path_factory.mktemp("workflows"))) as supervisor:
        yield supervisor.serve(JOBS)


@pytest.fixture
def client(shared_supervisor, folder, monkeypatch):
    monkeypatch.setenv("SCHED_STATE", str(shared_supervisor.state))
    yield (client := shared_supervisor.client)
    wait_until(lambda: not client.delete(since="1d") and not client.runs())


def waiting(run, text="message"):
    wait_until(lambda: text in (run.status().waits_for or ""))
    return run


def tree_of(cli, run):
    """Without the ids, durations and times."""
    text = cli("show", run.id).stdout.partition("Steps:\n")[2]
    return re.sub(
        r"(?<=─ )\d+ (?=jobs|kind)| \([\d.]+[mµ]?s\)| 20\d\d-\S+ \S+| in 59m", "", text
    ).splitlines()


def test_a_tree_nests_children_and_counts_a_whole_fan_out_with_its_trouble_first(cli, listing, client):
    run = client.enqueue("jobs.fulfil", 1100)
    wait_until(lambda: client.why("jobs.ship").job.runs["succeeded"] == 1100)
    wait_until(lambda: len(client.runs(state="failed")) == 10)
    child = waiting(client.get(client.runs(job="jobs.approve")[0]))
    assert tree_of(cli, run) == [
        "├─ jobs.approve  queued: waits for the message 'approved', until (in 2d23h)",
        "│  └─ jobs.echo  succeeded",
        "└─ 1,111 runs of jobs.ship: 10 failed, 1 queued, 1,100 succeeded",
        *[r"   ├─ jobs.ship  failed: ValueError: no such\x1b[2J box"] * 7,
        "   ├─ jobs.ship  queued: due",
        f"   └─ and 1,103 more: `sched runs --parent {run.id}`",
    ]
    shown = cli("show", child.id).stdout
    assert re.search(rf"Step of: +run {run.id}\n(.*\n)*Waits for: +the message 'approved', until ", shown)
    assert "Due" not in shown
    nested, fan_out = listing("show", run.id)["tree"]["branches"]
    assert (nested["run"]["parent"], nested["branches"][0]["job"]) == (run.id, "jobs.echo")
    assert fan_out["counts"] == {"failed": 10, "queued": 1, "succeeded": 1100}


def test_a_deep_tree_says_where_it_goes_on(cli, client):
    run = client.enqueue("jobs.nest", 7)
    wait_until(lambda: any("sleep" in (each.waits_for or "") for each in client.runs()))
    lines = tree_of(cli, run)
    assert (len(lines), lines[-1].strip()) == (6, f"└─ `sched show {run.id + 5}` has its steps")


def test_a_long_tree_leaves_out_successes(cli, client):
    (run := client.enqueue("jobs.varied")).result(TIMEOUT)
    lines = tree_of(cli, run)
    assert (len(lines), "failed" in lines[0], "and 6 more" in lines[-1]) == (41, True, True)


def test_listings_say_what_a_workflow_waits_for(cli, client):
    runs = [waiting(run) for run in client.enqueue_many("jobs.approve", [()] * 12)]
    assert cli("runs", "--job", "jobs.approve").stdout.count("waits for the message 'approved', until") == 12
    why = cli("why", "jobs.approve").stdout
    assert f"Run {runs[0].id} waits for the message 'approved', and goes on in " in why
    assert "It has 2 more runs waiting" in why


@pytest.mark.parametrize(("words", "value"), [([], None), (["-5"], -5), (['{"a": [1]}'], {"a": [1]})])
def test_a_message_is_read_as_json(cli, client, words, value):
    run = client.enqueue("jobs.approve")
    assert cli("send", run.id, "approved", *words).stdout == f"Sent approved to run {run.id}.\n"
    assert run.result(TIMEOUT) == value
    assert "succeeded. The message is dropped." in cli("send", run.id, "approved", code=1).stderr


def test_a_message_that_cannot_be_sent_says_why(cli, client):
    run = client.enqueue("jobs.echo", 1)
    assert "is no workflow" in cli("send", run.id, "go", code=2).stderr
    assert "with its quotes" in cli("send", run.id, "go", "text", code=2).stderr
    assert "--json" in cli("send", run.id, "--json", code=2).stderr
    assert "name" in cli("send", run.id, "", code=2).stderr
    cli("send", 10**9, "go", code=4)


def test_a_message_waits_out_an_outage(supervisor):
    run = waiting(supervisor.serve(JOBS, workers=1).client.enqueue("jobs.approve"))
    supervisor.kill()
    assert "the message waits in the inbox" in supervisor.sched("send", run.id, "approved", "7").stderr
    supervisor.restart()
    assert run.result(TIMEOUT) == 7


def test_a_cancel_says_that_a_workflow_may_clean_up(cli, client):
    one, other = (waiting(client.enqueue("jobs.approve")) for _ in range(2))
    assert f"Run {one.id} is a workflow, and may first run steps to clean up" in cli("cancel", one.id).stderr
    waiting(one, "tidied")
    assert cli("cancel", one.id).stderr == ""
    assert f"kept for `sched retry {one.id}`" in cli("send", one.id, "approved", code=1).stderr
    assert f"Run {other.id} is a workflow" in cli("cancel", "--job", "jobs.approve").stderr


def test_steps_are_selected_by_their_parent(cli, listing, client):
    run, other = client.enqueue_many("jobs.fulfil", [(0,), (0,)])
    wait_until(lambda: len(client.runs(state="failed")) == 20)
    assert {each["parent"] for each in listing("runs", "--parent", run.id)} == {run.id}
    assert cli("retry", "--parent", run.id, "--dry-run").stdout == "Would retry 10 runs.\n"
    assert cli("cancel", "--parent", run.id, "--job", "jobs.ship").stdout == "Cancelled 1 run.\n"
    assert cli("delete", "--parent", run.id, "--state", "failed").stdout == "Deleted 0 runs.\n"
    wait_until(lambda: run.delete())
    assert cli("delete", "--parent", run.id, "--state", "failed").stdout == "Deleted 10 runs.\n"
    assert {each.parent for each in client.runs(state="failed")} == {other.id}


def test_a_diverged_workflow_goes_on_once_its_changes_are_accepted(cli, client, shared_supervisor):
    shared_supervisor.write("value", "old")
    run = waiting(client.enqueue("jobs.fickle"))
    shared_supervisor.write("value", "new")
    run.send("go", 1)
    assert "--accept-changes" in run.wait(TIMEOUT).error
    assert "Diverged" in shared_supervisor.sched("call", "--run", run.id, check=False).stderr
    cli("retry", run.id)
    assert run.wait(TIMEOUT).state == "failed"
    cli("retry", run.id, "--accept-changes")
    assert run.result(TIMEOUT) == 1


def test_a_call_runs_the_steps_but_that_of_a_run_only_replays(client, shared_supervisor):
    sched = shared_supervisor.sched
    assert sched("call", "jobs.double", "2").stdout == "in a step\nin a step\n4\n"
    run = waiting(client.enqueue("jobs.approve"))
    replayed = sched("call", "--run", run.id)
    assert replayed.stderr == "It would wait for the message 'approved'.\n"
    fresh = client.using(delay="1h").enqueue("jobs.double", 2)
    assert (
        "It would call jobs.echo(2).\nIt would wait for a new step."
        in sched("call", "--run", fresh.id).stderr
    )
    assert ("in a step" in replayed.stdout, len(client.runs())) == (False, 3)
    run.send("approved")
    run.wait(TIMEOUT)
    assert "no log left to replay" in sched("call", "--run", run.id, check=False).stderr


def test_logs_follow_a_workflow_through_its_waits(spawn, client):
    run = waiting(client.enqueue("jobs.approve"))
    process = spawn("logs", "-f", run.id)
    assert process.stdout.readline() == "before\n"
    run.send("approved")
    assert process.stdout.read() == "after\n"
    assert (
        process.stderr.read()
        == f"Each of its steps has output of its own. `sched show {run.id}` lists them.\n"
    )


def test_a_shell_completes_a_waiting_workflow_and_its_message(client):
    def offered(*words):
        return [item.value for item in ShellComplete(main, {}, "sched", "").get_completions([*words], "")]

    run = waiting(client.enqueue("jobs.approve"))
    assert offered("send") == offered("runs", "--parent") == [str(run.id)]
    assert offered("send", str(run.id)) == ["approved"]
