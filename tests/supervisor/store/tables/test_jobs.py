from sched_protocol.jobs import JobSpec, Rate
from sched_protocol.schedules import Every
from sched_supervisor.core.model import Job
from tests.supervisor.store.samples import NOW


def test_jobs_and_pauses_outlive_a_restart(store, reopen):
    spec = JobSpec("mail", Every(5.0), rate=Rate(2, 1.0), parameters=(("to", 1, False),))
    job = Job(spec, {"here", "there"}, True, "failed", NOW)
    store.registry.save_jobs([Job(JobSpec("mail")), Job(JobSpec("gone"))])
    store.registry.save_jobs([job])
    store.registry.remove_job("gone")
    for name, paused in [("a", True), ("a", True), ("b", True), ("b", False)]:
        store.registry.set_paused(("job", name), paused)
    store.commit()
    registry = reopen(store).registry
    assert (registry.jobs(), registry.pauses()) == ([job], {("job", "a")})


def test_an_unreadable_job_keeps_its_name(store):
    store.database.write("INSERT INTO jobs VALUES ('mail', ?)", b"\xc1")
    assert store.registry.jobs() == [Job(JobSpec("mail"))]
