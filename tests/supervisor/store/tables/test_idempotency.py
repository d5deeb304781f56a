from random import Random

from tests.supervisor.store.samples import NOW


def test_receipts_are_found_in_any_order_and_after_a_restart(store, reopen):
    for token in b"b", b"c", b"a":
        assert store.receipts.get(token) is None
        store.receipts.add(token, token.upper())
    store.commit()
    tokens, answers = [b"a", b"b", b"c", b"d"], [b"A", b"B", b"C", None]
    assert list(map(store.receipts.get, tokens)) == answers
    assert list(map(reopen(store).receipts.get, tokens)) == answers


def test_old_receipts_go_whatever_their_clients_clock_said(store):
    random, tokens = Random(1), {}
    for age, skews in [(400, [0, -(10**6), 10**6]), (0, [0, -(10**6)])]:
        for skew in skews * 1100:
            token = int((NOW - age + skew) * 1e9).to_bytes(8) + random.randbytes(8)
            store.receipts.add(token, b"answer")
            tokens[token] = age
        store.receipts.age(age)
    assert sum(1 for _ in iter(lambda: store.receipts.prune(300, NOW), False)) <= 6
    kept = {token for (token,) in store.database.read("SELECT token FROM receipts")}
    assert kept == {token for token, age in tokens.items() if not age}
    assert store.receipts.get(min(kept)) == b"answer"
    assert store.receipts.get(b"") is None
