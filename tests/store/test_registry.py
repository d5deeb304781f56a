from random import Random

from sched_protocol.jobs import JobSpec, Rate
from sched_protocol.schedules import Every
from sched_supervisor.core.model import Job
from tests.store.samples import NOW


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


def test_receipts_are_found_in_any_order_and_after_a_restart(store, reopen):
    for token in b"b", b"c", b"a":
        assert store.registry.receipt(token) is None
        store.registry.add_receipt(token, token.upper(), NOW)
    store.commit()
    tokens, answers = [b"a", b"b", b"c", b"d"], [b"A", b"B", b"C", None]
    assert list(map(store.registry.receipt, tokens)) == answers
    assert list(map(reopen(store).registry.receipt, tokens)) == answers


def test_old_receipts_go_whatever_their_clients_clock_said(store):
    random, tokens = Random(1), {}
    for age, skew in [(400, 0), (400, -(10**6)), (400, 10**6), (0, -(10**6)), (0, 0)]:
        for _ in range(1100):
            token = int((NOW - age + skew) * 1e9).to_bytes(8) + random.randbytes(8)
            store.registry.add_receipt(token, b"answer", NOW - age)
            tokens[token] = age
    assert sum(1 for _ in iter(lambda: store.registry.prune_receipts(NOW - 300), False)) <= 6
    kept = {token for (token,) in store.database.read("SELECT token FROM receipts")}
    assert kept == {token for token, age in tokens.items() if not age}
    assert store.registry.receipt(min(kept)) == b"answer"
    assert store.registry.receipt(b"") is None
