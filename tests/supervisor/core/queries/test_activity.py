"""The charts' figures and the notifier's memory are in the store."""

from sched_jobs import every
from sched_protocol.jobs import JobSpec
from sched_protocol.requests import ReadActivity, ReadIncidents, SaveIncidents


def totals(rig, span):
    periods = rig.client.request(ReadActivity(span)).periods
    assert len(periods) == 60
    return [
        round(sum(getattr(each, name) for each in periods)) for name in ("succeeded", "failed", "seconds")
    ]


def test_failures_outlive_a_kill_and_the_gap_is_known(rig):
    rig.failing = {"bad"}
    rig.boot(JobSpec("bad"), JobSpec("good", every("10s")))
    rig.advance("61s")
    rig.client.enqueue_many("bad", [()] * 6)
    rig.work()
    rig.restart(JobSpec("bad"), after=30)
    rig.advance("9s")
    assert [totals(rig, span) for span in ("5m", "1h", "24h", "7d")] == [[6, 6, 70]] * 4
    [outage] = rig.client.request(ReadActivity("5m")).outages
    assert (outage.start.timestamp() - rig.origin, outage.end.timestamp() - rig.origin) == (61, 91)


def test_a_week_is_kept_in_a_bounded_number_of_rows(rig):
    rig.boot(JobSpec("good", every("1h")))
    rig.advance("8d")
    succeeded, failed, seconds = totals(rig, "7d")
    assert (succeeded, failed) == (seconds // 3600 + 1, 0)
    assert 59 * 10_080 <= seconds <= 60 * 10_080
    assert rig.store.database.read("SELECT count(*) FROM activity")[0][0] <= 4 * 61


def test_a_backlog_shows_as_the_most_that_was_ready(rig):
    rig.boot(JobSpec("good"))
    rig.client.enqueue_many("good", [()] * 40)
    rig.advance("2m")
    assert [each.ready for each in rig.client.request(ReadActivity("1h")).periods[-3:]] == [40, 0, 0]


def test_a_clock_that_is_set_back_makes_no_outage_and_hides_no_later_one(rig):
    rig.boot(JobSpec("good"))
    rig.advance("3h")
    rig.step(-3600)
    rig.advance("1m")
    assert rig.client.request(ReadActivity("24h")).outages == []
    rig.restart(after=10)
    assert len(rig.client.request(ReadActivity("24h")).outages) == 1


def test_the_notifiers_incidents_outlive_a_restart(rig):
    rig.boot(JobSpec("good"))
    assert rig.client.request(ReadIncidents()) is None
    for data in b"first", b"\x00second":
        rig.client.request(SaveIncidents(data))
    rig.restart()
    assert rig.client.request(ReadIncidents()) == b"\x00second"
