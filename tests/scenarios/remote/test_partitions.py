import pytest

from tests.harness import is_alive
from tests.postgres import running_postgres
from tests.scenarios.remote.network import ROUTER, private_network

LEASE = ("--lease", "5s")


@pytest.fixture
def network():
    with private_network() as network:
        yield network


@pytest.fixture
def store(network):
    with running_postgres(ROUTER) as server:
        yield "--store", server.url()


@pytest.fixture
def host(network, machine):
    return lambda: network.plug_in(machine())


@pytest.mark.parametrize("lost", ["all packets", "those to the pool"])
def test_a_run_on_a_pool_that_is_cut_off_ends_before_it_begins_elsewhere(network, host, traces, lost):
    leader = host().listen(*LEASE)
    cut_off = host().work(leader.key("worker"), leader)
    run = leader.client.enqueue("jobs.tick", daemon=True)
    first = traces.wait_for_attempt(1, processes=2)
    other = host().work(leader.key("worker"), leader)

    if lost == "all packets":
        network.isolate(cut_off)
    else:
        network.cut(leader.host, cut_off.host)
    traces.wait_for_attempt(2)
    assert not any(map(is_alive, first))

    network.heal()
    assert leader.client.enqueue("jobs.where").result(60) == cut_off.pid
    traces.release()
    assert run.result(30) == other.pid
    traces.assert_no_overlap()


def test_a_partition_shorter_than_the_lease_disturbs_no_run(network, host, traces):
    leader = host().listen("--lease", "1h")
    pool = host().work(leader.key("worker"), leader)
    run = leader.client.enqueue("jobs.tick")
    traces.wait_for_attempt(1)
    network.isolate(pool)
    leader.wait_for_log("has fallen silent")
    traces.release()
    network.heal()
    assert run.result(60) == pool.pid
    assert run.status().attempts == 1


def test_a_leader_that_is_cut_off_ends_its_own_run_before_its_successor_begins_it(
    network, host, store, traces
):
    old = host().listen(*store, *LEASE, workers=1)
    new = host().stand_by(*store, *LEASE, workers=1)
    run = old.client.enqueue("jobs.tick", daemon=True)
    first = traces.wait_for_attempt(1, processes=2)

    hidden = old.state.rename(old.folder / "hidden")  # or its successor, on this host, would end the run
    network.isolate(old)
    traces.wait_for_attempt(2)
    assert not any(map(is_alive, first))

    hidden.rename(old.state)
    network.heal()
    old.wait_for_log("Standing by")
    traces.release()
    assert new.client.get(run.id).result(30) == new.pid
    traces.assert_no_overlap()


def test_peers_leave_a_leader_that_has_lost_the_store_and_the_run_goes_on(network, host, store, traces):
    old = host().listen(*store, "--lease", "1h")
    new = host().stand_by(*store, "--lease", "1h")
    key = old.key("worker")
    pool = host().work(key, old, new)
    run = old.client.enqueue("jobs.tick")
    traces.wait_for_attempt(1)

    network.cut(old.host, ROUTER)
    pool.wait_for_log(f"Connected to {new.address}")
    traces.release()
    assert new.client.get(run.id).result(60) == pool.pid
    assert len(traces.attempts()) == 1
