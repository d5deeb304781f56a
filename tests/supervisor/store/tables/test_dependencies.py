from sched_supervisor.core.model import ParentStatus
from tests.supervisor.store.samples import add, ids


def test_a_follower_goes_by_the_worst_status_that_has_reached_it(store):
    dependencies = store.dependencies
    add(store, 2)
    add(store, 2, stage="waiting")
    dependencies.add([3], {1: ParentStatus.UNFINISHED, 2: ParentStatus.UNFINISHED})
    dependencies.add([4], {1: ParentStatus.UNFINISHED})
    assert store.history.status(3).waiting_for == [1, 2]

    dependencies.announce([1], ParentStatus.SUCCEEDED)
    assert dependencies.next_followers(9) == {3, 4}
    assert dependencies.worst_parents([1, 3, 4]) == {
        3: (2, ParentStatus.UNFINISHED),
        4: (1, ParentStatus.SUCCEEDED),
    }
    assert store.history.status(3).waiting_for == [2]
    assert not dependencies.has_cascades


def test_a_cascade_goes_on_after_a_restart_and_does_not_hold_up_another(store, reopen):
    add(store, 2)
    many, (one,) = ids(add(store, 25, stage="waiting")), ids(add(store, stage="waiting"))
    store.dependencies.add(many, {1: ParentStatus.UNFINISHED})
    store.dependencies.add([one], {2: ParentStatus.UNFINISHED})
    store.dependencies.announce([1, 2], ParentStatus.DEAD)
    assert store.dependencies.next_followers(10) == set(many[:10])
    assert store.dependencies.next_followers(10) == {one}
    store.commit()

    dependencies, reached = reopen(store).dependencies, []
    while dependencies.has_cascades:
        reached += dependencies.next_followers(10)
    assert sorted(reached) == many[10:]


def test_the_dependencies_of_a_retired_follower_go_a_chunk_at_a_time(store):
    parents, (retired, other) = ids(add(store, 4500)), ids(add(store, 2, stage="waiting"))
    store.dependencies.add([retired], dict.fromkeys(parents, ParentStatus.SUCCEEDED))
    store.dependencies.add([other], {1: ParentStatus.SUCCEEDED})
    store.dependencies.retire([retired])
    assert [store.dependencies.prune() for _ in range(3)] == [True, True, False]
    assert store.database.read("SELECT parent, run FROM dependencies") == [(1, other)]
