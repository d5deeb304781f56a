import json

import pytest

pytestmark = pytest.mark.usefixtures("served")


def test_logs_are_followed_live_until_the_run_finishes(spawn, served, folder):
    run = served.client.enqueue("jobs.held", str(folder / "go"))
    follower = spawn("logs", "-f", run.id)
    assert follower.stdout.readline() == "before\n"
    (folder / "go").touch()
    assert follower.stdout.read() == "after\n"
    assert follower.wait() == 0


def test_logs_mark_each_later_attempt(cli, served):
    run = served.client.enqueue("jobs.fail", "oops").wait(60)
    assert cli("logs", run.id).output == "oops\n--- attempt 2 ---\noops\n"


def test_events_show_the_life_cycle_by_default(spawn, served):
    listener = spawn("events", "--limit", 3)
    assert "Listening" in listener.stderr.readline()
    run = served.client.enqueue("jobs.echo")
    assert [line.split()[1:] for line in listener.stdout] == [
        [event, "run", str(run.id), "jobs.echo"] for event in ("queued", "started", "succeeded")
    ]


def test_a_channel_is_streamed_as_json_lines(spawn, served):
    listener = spawn("events", "news", "--json")
    assert "Listening" in listener.stderr.readline()
    served.client.enqueue("jobs.announce", {"day": 3})
    event = json.loads(listener.stdout.readline())
    assert (event["event"], event["data"], event["job"]) == ("changed", {"day": 3}, "jobs.announce")
