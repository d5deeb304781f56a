from sched_supervisor.core.model import Gate, UniqueKey
from tests.supervisor.store.samples import NOW


def test_a_unique_key_belongs_to_its_last_holder_within_one_job(store):
    key = "".join(map(chr, range(0x1F300, 0x1F300 + 500)))
    store.unique_keys.hold("mail", UniqueKey(1, NOW, key))
    store.unique_keys.hold("mail", UniqueKey(2, NOW + 1, key))
    assert store.unique_keys.holder("mail", key) == UniqueKey(2, NOW + 1, key)
    assert store.unique_keys.holder("other", key) is None


def test_counted_starts_outlive_a_restart_and_go_when_they_expire(store, reopen):
    store.rate_log.add(
        [(Gate("job", "a", "k"), NOW + 9), (Gate("job", "b", ""), NOW + 1), (Gate("job", "a", "k"), NOW + 9)],
        NOW,
    )
    store.rate_log.add([(Gate("job", "b", ""), NOW + 5)], NOW + 2)
    store.commit()
    assert reopen(store).rate_log.starts(NOW) == [
        (Gate("job", "b", ""), NOW + 5),
        (Gate("job", "a", "k"), NOW + 9),
        (Gate("job", "a", "k"), NOW + 9),
    ]
