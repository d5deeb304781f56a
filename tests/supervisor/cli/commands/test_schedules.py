from pathlib import Path

import pytest

from tests.harness import wait_until

IDLE = "from sched_jobs import job\n@job\ndef idle(): ..."

pytestmark = pytest.mark.usefixtures("served")


def test_a_schedule_is_added_replaced_previewed_and_removed(cli, listing):
    cli("schedule", "add", "jobs.send", "t7", "every 1h", '"a"')
    cli("schedule", "add", "jobs.send", "t7", "0 8 29 2 *", 'to="b"', "--tz", "Asia/Tokyo")
    (stored,) = listing("schedule", "list", "jobs.send")
    assert (stored["name"], stored["rule"], stored["kwargs"]) == (
        "t7",
        "cron 0 8 29 2 * Asia/Tokyo",
        {"to": "b"},
    )
    assert "to='b'" in cli("schedule", "list").stdout
    assert [slot["at"][4:] for slot in listing("next", "jobs.send", "-n", 2)] == ["-02-29T08:00:00+09:00"] * 2
    cli("schedule", "remove", "jobs.send", "t7")
    assert "no stored schedule named 't7'" in cli("schedule", "remove", "jobs.send", "t7", code=4).stderr
    assert "runs when it is enqueued" in cli("next", "jobs.send").stdout


def test_a_schedule_takes_options_and_is_paused_by_itself(cli, listing):
    cli("schedule", "add", "jobs.send", "t7", "1h", '"a"', "--queue", "bulk", "--limit-key", "7")
    assert "Paused the schedule t7 of jobs.send" in cli("pause", "jobs.send", "--schedule", "t7").stdout
    (stored,) = listing("schedule", "list", "jobs.send")
    assert (stored["options"]["queue"], stored["paused"]) == ("bulk", True)
    assert "paused - queue=bulk, limit_key=7" in " ".join(cli("schedule", "list", "jobs.send").stdout.split())
    assert "sched resume jobs.send --schedule t7" in cli("why", "jobs.send").stdout
    cli("resume", "jobs.send", "--schedule", "t7")
    assert not listing("schedule", "list", "jobs.send")[0]["paused"]
    assert "no schedule named 't8'" in cli("pause", "jobs.send", "--schedule", "t8", code=2).stderr
    cli("schedule", "remove", "jobs.send", "t7")


@pytest.mark.parametrize(
    ("scope", "shown"),
    [
        ([], "job paused"),
        (["jobs.send"], "job paused"),
        (["--queue", "bulk"], "queue paused"),
        (["--queue", "mail"], None),
    ],
)
def test_a_schedule_with_its_own_queue_waits_for_any_pause_but_that_of_its_jobs_queue(cli, scope, shown):
    cli("schedule", "add", "jobs.send", "t7", "1h", '"a"', "--queue", "bulk")
    cli("pause", *scope)
    listed, why = cli("schedule", "list", "jobs.send").stdout, cli("why", "jobs.send").stdout
    resumed = cli("resume", "jobs.send", "--schedule", "t7").stdout
    cli("resume", *scope)
    cli("schedule", "remove", "jobs.send", "t7")
    if shown:
        assert shown in listed
        assert "It waits for the pause to end." in why
        assert f"`{' '.join(['sched resume', *scope])}` lets it go on" in resumed
    else:
        assert "paused" not in listed
        assert "Next at" in why
        assert resumed == "Resumed the schedule t7 of jobs.send.\n"


def test_a_bad_schedule_is_not_stored(cli, listing):
    assert "hour" in cli("schedule", "add", "jobs.echo", "x", "0 25 * * *", code=2).stderr
    assert "'to'" in cli("schedule", "add", "jobs.send", "x", "1h", code=2).stderr
    assert [stored["job"] for stored in listing("schedule", "list")] == ["jobs.yearly"]


def test_a_schedule_with_no_zone_is_shown_in_the_supervisors(cli, listing, new_supervisor, monkeypatch):
    elsewhere = new_supervisor().serve(IDLE, workers=1, env={"TZ": "Asia/Kathmandu"})
    monkeypatch.setenv("SCHED_STATE", str(elsewhere.state))
    assert "At 08:00 (Asia/Kathmandu)" in cli("schedule", "add", "jobs.idle", "early", "08:00").stdout
    assert "At 08:00 (Asia/Kathmandu)" in cli("why", "jobs.idle").stdout
    assert [slot["at"][10:] for slot in listing("next", "jobs.idle")] == ["T08:00:00+05:45"] * 5


def test_a_preview_has_the_slots_of_a_supervisor_whose_zone_has_no_name(
    cli, new_supervisor, folder, monkeypatch
):
    copy = folder / "localtime"
    copy.write_bytes(Path("/usr/share/zoneinfo/Asia/Kathmandu").read_bytes())
    elsewhere = new_supervisor().serve(IDLE, workers=1, env={"TZ": str(copy)})
    monkeypatch.setenv("SCHED_STATE", str(elsewhere.state))
    cli("schedule", "add", "jobs.idle", "early", "08:00")
    preview = cli("next", "jobs.idle", "--tz", "Asia/Kathmandu")
    assert preview.stdout.count("08:00:00+05:45") == 5
    assert "(local time, at the supervisor)" in preview.stdout

    cli("schedule", "add", "jobs.idle", "early", "2020-01-01T00:00Z")
    wait_until(lambda: not elsewhere.client.next("jobs.idle"))
    assert (
        cli("next", "jobs.idle").stdout
        == "early: Once, at 2020-01-01T00:00:00+00:00\n\n  No slot is coming.\n"
    )


def test_why_names_the_pause_the_next_slot_and_the_last_runs(cli, served):
    run = served.client.enqueue("jobs.yearly").wait(60)
    cli("pause", "jobs.yearly")
    answer = cli("why", "jobs.yearly").stdout
    cli("resume", "jobs.yearly")
    for part in (
        "is paused",
        "Its next slot is at",
        "Asia/Tokyo",
        "`sched resume jobs.yearly`",
        f"run {run.id} succeeded",
    ):
        assert part in answer
    assert "Nothing holds it back" in cli("why", "jobs.yearly").stdout


def test_resuming_says_when_another_pause_still_holds(cli, served):
    cli("pause")
    cli("pause", "--queue", "mail")
    run = served.client.enqueue("jobs.send", "a")
    assert "paused" in cli("status").stdout
    assert "still holds jobs.send" in cli("resume").stderr
    assert run.status().state == "queued"
    assert cli("resume", "--queue", "mail").stderr == ""
    assert run.wait(60).state == "succeeded"


def test_pausing_points_out_a_queue_that_nothing_uses(cli):
    assert "The queues are: default, mail" in cli("pause", "--queue", "mial").stderr
    cli("resume", "--queue", "mial")
    assert "not both" in cli("pause", "jobs.echo", "--queue", "mail", code=2).stderr


def test_an_empty_name_does_not_pause_everything(cli, served):
    cli("pause", "", code=2)
    assert not served.client.status().paused
