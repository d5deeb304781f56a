"""An `H` is chosen wherever a schedule meets its job, and all that names a slot agrees with what fires."""

from sched_jobs import context, cron, job
from sched_protocol.jobs import JobSpec

DAILY = cron("H H * * *", tz="UTC")


def test_jobs_with_one_expression_fire_at_their_own_times_as_next_after_says(sched):
    fired = {}

    def note():
        fired[context().job] = context().scheduled_for

    jobs = [job(DAILY, name=f"spread{number}")(note) for number in range(5)]
    sched.only(*jobs)
    expected = {each.name: each.spec.schedule.next_after(sched.now) for each in jobs}
    sched.advance("1d")
    assert fired == expected
    assert len(set(fired.values())) == 5


def test_a_rename_moves_no_slot(sched):
    renamed = job(DAILY, name="new", aliases=["old"])(lambda: None)
    assert renamed.spec.schedule == DAILY.spread_by("old") != DAILY.spread_by("new")


def test_named_schedules_are_spread_and_keep_their_slots_through_a_restart_and_a_rename(rig):
    def store_all(name):
        return [rig.client.schedule(name, f"tenant-{number}", DAILY).next_at for number in range(5)]

    rig.boot(JobSpec("job"))
    slots = store_all("job")
    assert len(set(slots)) == 5
    rig.restart()
    rig.boot(JobSpec("renamed", aliases=("job",)))
    assert store_all("renamed") == slots
    assert [slot.at for slot in rig.client.slots("renamed", 5)] == sorted(slots)
