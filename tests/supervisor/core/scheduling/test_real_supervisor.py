"""A real supervisor, whose wall clock a test can set."""

from datetime import UTC, datetime, timedelta

from sched_jobs import once
from sched_protocol.durations import HOUR
from tests.harness import wait_until


def serve(supervisor, schedule, *flags):
    source = f"""
        from sched_jobs import context, every, job

        @job({schedule})
        def note():
            with open("slots", "a") as file:
                print(context().scheduled_for.timestamp(), file=file)
    """
    supervisor.serve(source, *flags, workers=1)


def test_an_idle_supervisor_notices_a_suspend_unaided(supervisor, set_clock):
    serve(supervisor, 'every("5h")')
    set_clock(8 * HOUR)
    assert len(wait_until(lambda: supervisor.lines("slots"))) == 1


def test_an_interval_goes_on_when_the_clock_is_set_back(supervisor, set_clock):
    serve(supervisor, 'every("100ms")')
    first = float(wait_until(lambda: supervisor.lines("slots"))[0])
    set_clock(-12 * HOUR)
    wait_until(lambda: sum(float(slot) < first for slot in supervisor.lines("slots")) >= 3)


def test_added_schedules_and_a_paused_start_outlive_a_kill(supervisor, set_clock):
    serve(supervisor, "", "--paused")
    slot = datetime.now(UTC) + timedelta(hours=1)
    supervisor.client.schedule("jobs.note", "later", once(slot))
    supervisor.kill()
    set_clock(2 * HOUR)
    supervisor.start("jobs", workers=1)
    assert "paused" in supervisor.client.why("jobs.note").holds[0]
    supervisor.client.resume()
    assert wait_until(lambda: supervisor.lines("slots")) == [str(slot.timestamp())]
