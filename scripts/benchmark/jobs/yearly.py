"""A user's test, which the wide suite times under pytest."""

from sched_jobs import cron, daily, job


@job(daily("02:30", tz="Europe/Berlin"))
def nightly():
    pass


@job(cron("0 * * * *", tz="Europe/Berlin"))
def hourly():
    pass


def test_a_year(sched):
    sched.advance("365d")
    assert len(sched.runs(hourly)) == 365 * 24
