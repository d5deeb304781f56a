"""The watcher follows the failures of a real supervisor's jobs and schedules, and tells how each ended."""

import pytest

from sched_jobs import every
from sched_protocol.durations import HOUR
from sched_protocol.requests import Unsubscribe
from sched_supervisor.alerts import incidents, watch
from tests.harness import TIMEOUT, wait_until

KEPT = """
import os
from sched_jobs import Retry, job

@job(retry=Retry(5, backoff="1h"))
def patient():
    raise ValueError("still away")
"""
JOBS = f"""{KEPT}
@job(retry=1)
def sync(tenant):
    if not os.path.exists(tenant):
        raise ValueError(f"{{tenant}} is away")
"""


def of_failures(notices):
    """A busy machine makes a quick schedule miss slots as well."""
    return [notice for notice in notices if "missed slots" not in notice.title]


def failing(client):
    return [problem for problem in client.health() if problem.kind == "failing"]


class Told(list):
    """These are the notices of a watcher so far."""

    def __init__(self, client):
        self.watcher = watch.Watcher(client)
        self.poll()

    def poll(self):
        self.extend(of_failures(self.watcher.poll()))
        return self

    @property
    def titles(self):
        return [notice.title for notice in self]

    def wait_for(self, title):
        wait_until(lambda: title in self.poll().titles, what=title)
        return self[self.titles.index(title)]

    def reminder(self, seconds):
        [notice] = of_failures(self.watcher.incidents.due(self.watcher.now() + seconds))
        return notice

    def poll_until(self, condition):
        wait_until(lambda: (condition(), self.poll())[0])


@pytest.fixture
def client(supervisor, monkeypatch):
    monkeypatch.setattr(incidents, "QUIET_SECONDS", 0)
    monkeypatch.setattr(watch, "RECHECK_SECONDS", 0)
    supervisor.write("fine", "")
    return supervisor.serve(JOBS, workers=1).client


@pytest.fixture
def told(client):
    return Told(client)


def count(client, state, schedule):
    return len(client.runs(job="jobs.sync", state=state, schedule=schedule))


def test_a_schedule_that_always_fails_beside_others_that_succeed_does_not_flap(supervisor, client, told):
    for tenant in "fine", "acme":
        client.schedule("jobs.sync", tenant, every("50ms"), (tenant,))
    told.poll_until(lambda: min(count(client, "succeeded", "fine"), count(client, "failed", "acme")) >= 10)
    assert told.titles == ["jobs.sync failed"]
    assert "of jobs.sync (schedule acme) failed for good" in told[0].body

    reminder = told.reminder(incidents.FIRST_GAP)
    [problem] = failing(client)
    assert "ValueError: acme is away" in reminder.body
    assert f"failures in a row, the first at {problem.since:%Y-%m-%d %H:%M:%S} UTC" in reminder.body
    supervisor.write("acme", "")
    assert "has succeeded" in told.wait_for("jobs.sync recovered").body


def test_a_failure_and_a_success_between_two_polls_are_both_told(client, told):
    for tenant in "acme", "fine":
        client.enqueue("jobs.sync", tenant).wait(TIMEOUT)
    assert client.health() == []
    told.wait_for("jobs.sync recovered")
    assert told.titles == ["jobs.sync failed", "jobs.sync recovered"]


@pytest.mark.parametrize("removed", ["run", "schedule", "job"])
def test_what_ends_without_a_success_is_closed_and_has_not_recovered(supervisor, client, told, removed):
    if removed == "schedule":
        client.schedule("jobs.sync", "acme", every("50ms"), ("acme",))
    else:
        run = client.enqueue("jobs.sync", "acme")
    told.wait_for("jobs.sync failed")
    if removed == "run":
        client.delete(run)
    elif removed == "schedule":
        client.unschedule("jobs.sync", "acme")
    else:
        supervisor.write("jobs.py", KEPT)
        client.reload()
    assert "No run has succeeded" in told.wait_for("Closed: jobs.sync failed").body
    assert "jobs.sync recovered" not in told.titles


def test_a_retry_that_the_next_slot_replaces_is_told_with_its_error(client, told):
    client.schedule("jobs.patient", "often", every("100ms"))
    assert "ValueError: still away" in told.wait_for("jobs.patient failed").body


def test_many_failing_schedules_make_one_incident_which_ends_with_the_last(supervisor, client, told):
    tenants = [f"tenant{number}" for number in range(8)]
    for tenant in tenants:
        client.schedule("jobs.sync", tenant, every("200ms"), (tenant,))
    told.poll_until(lambda: all(each.last and each.last.failures >= 2 for each in client.schedules()))
    reminder = told.reminder(HOUR)
    assert reminder.body.count("times in a row") == 5
    assert "3 more schedules" in reminder.body

    for tenant in tenants[1:]:
        supervisor.write(tenant, "")
    told.poll_until(lambda: len(failing(client)) == 1)
    assert told.titles == ["jobs.sync failed"]
    supervisor.write(tenants[0], "")
    told.wait_for("jobs.sync recovered")


def test_a_job_that_is_left_off_a_full_list_is_not_closed(client, told, monkeypatch):
    client.enqueue("jobs.sync", "acme")
    told.wait_for("jobs.sync failed")
    monkeypatch.setattr(type(client), "health", lambda _: [])
    assert told.poll().poll().titles == ["jobs.sync failed"]
    client.enqueue("jobs.sync", "fine")
    told.wait_for("jobs.sync recovered")


def test_a_failure_is_told_though_its_event_was_lost(client, told):
    for tenant in "acme", "fine":
        client.enqueue("jobs.sync", tenant).wait(TIMEOUT)
    client.request(Unsubscribe(told.watcher.feed._events._id))
    told.wait_for("jobs.sync failed")


def test_a_second_schedule_that_begins_to_fail_is_told_within_the_first_gap(client, told):
    client.schedule("jobs.sync", "acme", every("50ms"), ("acme",))
    told.wait_for("jobs.sync failed")
    told.watcher.incidents.by_key["failing", "jobs.sync"].gap = HOUR
    client.schedule("jobs.sync", "zeta", every("50ms"), ("zeta",))
    told.poll_until(lambda: count(client, "failed", "zeta"))
    assert "The schedule zeta of jobs.sync" in told.reminder(incidents.FIRST_GAP).body


def test_a_success_after_the_clock_was_set_back_is_a_recovery(client, told):
    client.enqueue("jobs.sync", "acme")
    told.wait_for("jobs.sync failed")
    told.watcher.incidents.by_key["failing", "jobs.sync"].failed_at += HOUR
    client.enqueue("jobs.sync", "fine")
    wait_until(lambda: len(told.poll()) > 1)
    assert told.titles == ["jobs.sync failed", "jobs.sync recovered"]
