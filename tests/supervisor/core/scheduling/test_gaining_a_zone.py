"""A schedule that only gains a zone keeps its place in time, as when Django's TIME_ZONE first applies."""

from datetime import UTC, datetime

import pytest

from sched_jobs import cron, job
from sched_supervisor.testing import Sched


@pytest.mark.parametrize(
    ("expr", "zone", "deployed_at", "slots"),
    [
        ("0 9 * * *", "UTC", "09:30", ["06 09:00", "07 09:00"]),
        ("0 9 * * *", "Europe/Berlin", "08:30", ["06 08:00", "07 08:00"]),
        ("0 9 * * *", "America/Chicago", "08:30", ["06 15:00", "07 15:00"]),
        ("0 9 * * *", "America/Chicago", "09:30", ["06 15:00", "07 15:00"]),
        ("0 7 * * *", "America/Chicago", "08:30", ["06 07:00", "07 13:00"]),
        ("0 */12 * * *", "America/Chicago", "08:30", ["06 18:00", "07 06:00", "07 18:00"]),
    ],
)
def test_no_slot_is_lost_or_doubled(monkeypatch, expr, zone, deployed_at, slots):
    monkeypatch.setenv("TZ", "UTC")
    with Sched(start=datetime(2025, 1, 6, 6, tzinfo=UTC), only=[]) as sched:
        report = job(name="report")(lambda: None)
        report.schedule("it", cron(expr))
        sched.advance("2h")
        sched.client.pause()
        sched.advance_to(datetime.fromisoformat(f"2025-01-06T{deployed_at}Z"))
        report.schedule("it", cron(expr, tz=zone))
        sched.client.resume()
        sched.advance_to(datetime(2025, 1, 8, tzinfo=UTC))
        assert [(f"{run.scheduled_for:%d %H:%M}", run.state) for run in sched.runs()] == [
            (slot, "succeeded") for slot in slots
        ]
