import signal

import pytest

from sched_protocol.limits import MIB
from sched_protocol.requests import ReadWorkflowLogs
from tests.harness import TIMEOUT, wait_until

WORKFLOWS = """
    from sched_jobs import context, workflow

    @job
    def part(number):
        trace("parts", number)
        while number == 0 and not (TRACES / "release").exists():
            time.sleep(0.02)
        return number

    @workflow
    def gather(count):
        return sum(each.result() for each in part.enqueue_many([(n,) for n in range(count)]))

    @workflow
    def listen(count):
        return [echo(context().receive("news")) for _ in range(count)]

    @workflow
    def nap(seconds):
        began = context().record(time.time)
        context().sleep(seconds)
        return time.time() - began

    @job
    def blob(number):
        return bytes([number]) * 2**20

    @workflow
    def hoard(count):
        blobs = [blob(number) for number in range(count)]
        blobs.append(context().receive("news"))
        return where(), [(len(each), *set(each)) for each in blobs]
"""


@pytest.fixture
def start_pool(machine):
    def start(*supervisors):
        pool = machine()
        pool.add_jobs(WORKFLOWS)
        return pool.work(supervisors[0].key("worker"), *supervisors, workers=2)

    return start


def wait_for(run, text):
    wait_until(lambda: text in (run.status().waits_for or ""), what=f"a wait for {text}")


def test_a_workflow_goes_on_in_another_pool_when_its_own_is_killed(machine, start_pool, dial):
    leader = machine().listen("--lease", "5s")
    pool = start_pool(leader)
    run = dial(leader.key("client"), leader).enqueue("jobs.listen", 2)
    run.send("news", "before")
    wait_until(lambda: run.status().steps)
    wait_for(run, "news")

    pool.kill()
    start_pool(leader)
    run.send("news", "after")

    assert run.result(90) == ["before", "after"]
    assert len({step.worker for step in run.status().steps}) == len(run.status().steps) == 2


def test_a_log_of_several_mib_reaches_a_remote_worker_whole(leader, start_pool):
    pool = start_pool(leader)
    run = leader.client.enqueue("jobs.hoard", 6)
    wait_for(run, "news")
    assert len(leader.client.request(ReadWorkflowLogs(run=run.id)).runs[0].log) > 6 * MIB

    run.send("news", bytes([6]) * MIB)

    ran_under, blobs = run.result(TIMEOUT)
    assert (ran_under, [*map(tuple, blobs)]) == (pool.pid, [(MIB, number) for number in range(7)])


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP], ids=lambda ending: ending.name)
def test_a_sleep_a_message_and_a_fan_out_go_on_through_a_failover(
    machine, store, start_pool, traces, dial, ending
):
    leader = machine().listen(*store)
    standby = machine().stand_by(*store)
    start_pool(leader, standby)
    client = dial(leader.key("client"), standby, leader)
    listener, fan_out = client.enqueue("jobs.listen", 3), client.enqueue("jobs.gather", 20)
    listener.send("news", "before")
    wait_until(lambda: "0" in traces.lines("parts") and listener.status().steps)
    sleeper = client.enqueue("jobs.nap", 3)
    wait_for(sleeper, "sleep")

    leader.process.send_signal(ending)
    listener.send("news", "during")
    wait_until(lambda: standby.client.status().ready, what="the standby to lead")
    listener.send("news", "after")
    traces.release()

    assert listener.result(TIMEOUT) == ["before", "during", "after"]
    assert fan_out.result(TIMEOUT) == sum(range(20))
    assert sleeper.result(TIMEOUT) >= 3
    assert sorted(map(int, traces.lines("parts"))) == [*range(20)]
    assert [len(run.status().steps) for run in (listener, fan_out)] == [3, 20]
