from random import Random

from tests.supervisor.store.samples import NOW


def test_idempotency_are_found_in_any_order_and_after_a_restart(store, reopen):
    for request_id in b"b", b"c", b"a":
        assert store.idempotency.get(request_id) is None
        store.idempotency.add(request_id, request_id.upper())
    store.commit()
    request_ids, answers = [b"a", b"b", b"c", b"d"], [b"A", b"B", b"C", None]
    assert list(map(store.idempotency.get, request_ids)) == answers
    assert list(map(reopen(store).idempotency.get, request_ids)) == answers


def test_ids_that_cross_on_their_way_cost_no_look_up_and_none_is_forgotten(store, monkeypatch):
    request_ids = [(number ^ 3).to_bytes(4) for number in range(5000)]
    with monkeypatch.context() as patch:
        patch.setattr("sched_supervisor.store.tables.idempotency.read_value", None)
        for request_id in request_ids:
            assert store.idempotency.get(request_id) is None
            store.idempotency.add(request_id, b"answer")
    assert set(map(store.idempotency.get, request_ids)) == {b"answer"}


def test_old_idempotency_go_whatever_their_clients_clock_said(store):
    random, request_ids = Random(1), {}
    for age, skews in [(400, [0, -(10**6), 10**6]), (0, [0, -(10**6)])]:
        for skew in skews * 1100:
            request_id = int((NOW - age + skew) * 1e9).to_bytes(8) + random.randbytes(8)
            store.idempotency.add(request_id, b"answer")
            request_ids[request_id] = age
        store.idempotency.age(age)
    assert sum(1 for _ in iter(lambda: store.idempotency.prune(300, NOW), False)) <= 6
    kept = {request_id for (request_id,) in store.database.read("SELECT request_id FROM idempotency")}
    assert kept == {request_id for request_id, age in request_ids.items() if not age}
    assert store.idempotency.get(min(kept)) == b"answer"
    assert store.idempotency.get(b"") is None
