import pytest


@pytest.fixture
def later(served):
    return served.client.using(delay="1h")


def test_a_dry_run_counts_and_changes_nothing(cli, later):
    later.enqueue_many("jobs.echo", [()] * 3)
    assert cli("delete", "--job", "jobs.echo", "--dry-run").stdout == "Would delete 3 runs.\n"
    assert len(later.runs(state="queued")) == 3


def test_bulk_changes_ask_nothing_and_touch_only_what_matches(cli, later):
    later.enqueue_many("jobs.echo", [()] * 1200)
    other = later.enqueue("jobs.send", "a")
    assert cli("cancel", "--job", "jobs.echo", "--state", "queued").stdout == "Cancelled 1,200 runs.\n"
    assert cli("delete", "--state", "cancelled").stdout == "Deleted 1,200 runs.\n"
    assert [(run.id, run.state) for run in later.runs()] == [(other.id, "queued")]


def test_a_cancelled_run_is_retried_by_its_id(cli, later):
    run = later.enqueue("jobs.echo")
    cli("cancel", run.id, run.id)
    assert cli("retry", run.id).stdout == "Retried 1 run.\n"
    assert run.wait(60).state == "succeeded"


def test_naming_a_run_in_the_wrong_state_fails(cli, later, served):
    done, queued = served.client.enqueue("jobs.echo").wait(60), later.enqueue("jobs.echo")
    assert "is succeeded" in cli("cancel", done.id, code=1).stderr
    assert "leaves out 1 run" in cli("cancel", done.id, queued.id, code=1).stderr
    assert queued.status().state == "cancelled"


def test_nothing_is_changed_unless_something_is_selected(cli, later):
    run = later.enqueue("jobs.echo")
    assert "Name the runs to delete" in cli("delete", code=2).stderr
    assert "Did you mean" in cli("delete", "--job", "jobs.ecko", code=4).stderr
    cli("delete", "--job", "", code=2)
    assert run.status().state == "queued"
