import os
import signal

from sched_worker.config import PoolConfig
from sched_worker.pool.workers import process
from tests.harness import is_alive, wait_until


def test_a_worker_whose_pool_died_before_arming_the_parent_pipe_ends_by_itself(
    tmp_path, monkeypatch, reactor
):
    monkeypatch.setattr(process, "_kill_group_when_closed", lambda *_: None)
    worker = process.WorkerProcess(PoolConfig(), reactor, str(tmp_path), "pool.1", "mark")
    try:
        worker.close()
        wait_until(lambda: not is_alive(worker.pid), timeout=20)
    finally:
        worker.signal(signal.SIGKILL)
        os.waitpid(worker.pid, 0)
