from sched_protocol.jobs import JobSpec, Rate
from sched_protocol.schedules import Every
from sched_supervisor.core.model import JobRecord, Scope
from tests.supervisor.store.samples import NOW


def test_jobs_and_pauses_outlive_a_restart(store, reopen):
    spec = JobSpec("mail", Every(5.0), rate=Rate(2, 1.0), parameters=(("to", 1, False),))
    job = JobRecord(spec, {"here", "there"}, True, "failed", NOW)
    store.jobs.save([JobRecord(JobSpec("mail")), JobRecord(JobSpec("gone"))])
    store.jobs.save([job])
    store.jobs.remove("gone")
    for name, paused in [("a", True), ("a", True), ("b", True), ("b", False)]:
        store.jobs.set_paused(Scope("job", name), paused)
    store.commit()
    store = reopen(store)
    assert (store.jobs.all(), store.jobs.pauses()) == ([job], {Scope("job", "a")})


def test_an_unreadable_job_keeps_its_name(store):
    store.database.write("INSERT INTO jobs VALUES ('mail', ?)", b"\xc1")
    assert store.jobs.all() == [JobRecord(JobSpec("mail"))]
