import os
import signal

from sched_worker.config import Code
from sched_worker.messages import Role
from sched_worker.pool.workers import process
from sched_worker.pool.workers.subprocess_launcher import SubprocessLauncher
from tests.harness import is_alive, wait_until


def test_a_worker_whose_pool_died_before_arming_the_parent_pipe_ends_by_itself(
    tmp_path, monkeypatch, reactor
):
    monkeypatch.setattr(process, "kill_group_when_closed", lambda *_: None)
    worker = process.WorkerProcess(
        reactor,
        SubprocessLauncher(reactor),
        lambda *_: None,
        role=Role(Code(), threads=1, queues=None, excluded=[], reports_sources=False),
        folder=str(tmp_path),
        pool="pool.1",
        mark="mark",
    )
    try:
        worker.close()
        wait_until(lambda: not is_alive(worker.pid), timeout=20)
    finally:
        os.kill(worker.pid, signal.SIGKILL)
        os.waitpid(worker.pid, 0)
