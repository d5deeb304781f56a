import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from sched_protocol.errors import Forbidden, Unreachable
from sched_protocol.requests import RevokeKey
from tests.harness import is_alive, wait_until


@pytest.fixture
def store(postgres_url):
    return "--store", postgres_url, "--lease", "1h"


@pytest.fixture
def leader(machine, store):
    return machine().listen(*store)


def take_over(standby):
    wait_until(lambda: standby.client.status().ready, what="the standby to lead")


@pytest.mark.parametrize(
    "ending", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM], ids=lambda ending: ending.name
)
def test_a_remote_run_and_those_who_wait_for_it_follow_the_lead(leader, machine, store, traces, dial, ending):
    standby = machine().stand_by(*store)
    pool = machine().work(leader.key("worker"), standby, leader)
    client = dial(leader.key("client"), standby, leader)
    run = client.enqueue("jobs.tick")
    traces.wait_for_attempt(1)

    with ThreadPoolExecutor() as threads:
        result = threads.submit(run.result, 90)
        leader.process.send_signal(ending)
        later = client.enqueue("jobs.echo", "later")
        take_over(standby)
        traces.release()
        assert result.result() == pool.pid
    assert later.result(30) == "later"
    assert client.status().pid == standby.pid
    assert len(traces.attempts()) == 1


def test_a_killed_leaders_own_run_starts_again_on_the_same_host_without_its_lease(machine, store, traces):
    old = machine().listen(*store, workers=1)
    new = machine().stand_by(*store, workers=1)
    run = old.client.enqueue("jobs.tick", daemon=True)
    first = traces.wait_for_attempt(1, processes=2)

    old.kill()
    traces.wait_for_attempt(2)
    assert not any(map(is_alive, first))
    traces.release()
    assert new.client.get(run.id).result(30) == new.pid
    traces.assert_no_overlap()


def test_a_run_waits_for_the_lease_if_the_last_leaders_folder_is_out_of_sight(machine, postgres_url, traces):
    store = "--store", postgres_url, "--lease", "4s"
    old = machine().listen(*store, workers=1)
    new = machine().stand_by(*store, workers=1)
    run = old.client.enqueue("jobs.tick")
    traces.wait_for_attempt(1)

    old.state.rename(old.folder / "elsewhere")
    old.kill()
    take_over(new)
    assert new.client.get(run.id).status().attempts == 1
    traces.wait_for_attempt(2)
    assert "lease ran out" in new.sched("show", run.id).stdout


def test_a_leader_keeps_the_lead_and_its_own_run_through_a_database_restart(
    machine, store, traces, postgres_server
):
    leader = machine().listen(*store, workers=1)
    standby = machine().stand_by(*store)
    run = leader.client.enqueue("jobs.tick")
    traces.wait_for_attempt(1)

    postgres_server.restart()
    traces.release()
    assert run.result(30) == leader.pid
    assert standby.client.status().standby
    assert len(traces.attempts()) == 1


def test_a_stopping_leader_feeds_other_pools_while_its_own_run_finishes(machine, traces):
    leader = machine().listen("--grace", "1h", workers=1)
    leader.client.enqueue("jobs.tick")
    traces.wait_for_attempt(1)
    pool = machine().work(leader.key("worker"), leader)

    leader.process.terminate()
    leader.wait_for_log("Stopping.")
    assert leader.client.enqueue("jobs.where").result(30) == pool.pid
    traces.release()
    assert leader.wait_for_exit() == 0


def test_a_frozen_leader_loses_its_own_run_and_stands_by_when_thawed(machine, store, traces):
    old = machine().listen(*store, workers=1)
    machine().stand_by(*store, workers=1)
    old.client.enqueue("jobs.tick", daemon=True)
    first = traces.wait_for_attempt(1, processes=2)

    old.process.send_signal(signal.SIGSTOP)
    traces.wait_for_attempt(2)
    assert not any(map(is_alive, first))
    old.process.send_signal(signal.SIGCONT)
    old.wait_for_log("Standing by")
    assert "Another supervisor" in old.client.status().standby
    traces.assert_no_overlap()


def test_a_standby_learns_of_new_and_revoked_keys(leader, machine, store, dial):
    standby = machine().stand_by(*store)
    client = dial(leader.key("client", "shop"), standby, timeout=0.5)

    def outcome():
        with pytest.raises((Forbidden, Unreachable)) as raised:
            client.jobs()
        return str(raised.value)

    wait_until(lambda: "it is standing by" in outcome())
    leader.client.request(RevokeKey("shop"))
    wait_until(lambda: "revoked" in outcome())


def test_commands_on_a_standby_concern_the_standby_alone(leader, machine, store):
    standby = machine().stand_by(*store, workers=1)
    status = standby.sched("status", check=False)
    assert status.returncode == 1
    assert "standing by" in status.stdout
    assert standby.sched("health").stdout == "Healthy.\n"
    standby.sched("stop")
    assert standby.wait_for_exit() == 0
    assert not leader.client.status().stopping


def test_a_standby_that_was_reloaded_leads_with_the_new_code(leader, machine, store):
    standby = machine().stand_by(*store, workers=1)
    standby.sched("reload")
    standby.add_jobs("raise ImportError('half deployed')")
    assert "half deployed" in standby.sched("reload", check=False).stderr
    standby.add_jobs("@job\ndef fresh(): return 'fresh'")
    standby.sched("reload")
    leader.kill()
    take_over(standby)
    assert standby.client.enqueue("jobs.fresh").result(30) == "fresh"


def test_a_standby_whose_code_does_not_load_exits(leader, machine, store):
    standby = machine()
    standby.add_jobs("import no_such_module")
    assert standby.stand_by(*store, workers=1).wait_for_exit() == 1
    assert "no_such_module" in standby.log


def test_paused_on_a_standby_does_not_pause_a_later_takeover(leader, machine, store):
    standby = machine().stand_by(*store, "--paused")
    standby.wait_for_log("--paused has no effect")
    leader.kill()
    take_over(standby)
    assert not standby.client.status().paused


def test_alerts_are_watched_for_only_while_leading(leader, machine, store):
    port = leader.address.rpartition(":")[2]  # ours, though nothing is ever sent
    standby = machine().stand_by(*store, "--notify", f"json://127.0.0.1:{port}")

    def watches():
        children = psutil.Process(standby.pid).children()
        return any("sched_supervisor.alerts" in child.cmdline() for child in children)

    assert standby.client.status().standby
    assert not watches()
    leader.kill()
    wait_until(watches)
