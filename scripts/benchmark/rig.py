"""The measuring process of one trial, and its handle on the system under test."""

import importlib
import json
import os
import pkgutil
import sys
import threading
import time
import traceback
from pathlib import Path

import psutil

from benchmark import probe, processes
from benchmark.processes import BenchError

WARM_UP_RUNS = 20
BUSY_CORES = 0.5  # more than any peer spends on polling, and less than a worker that is booting


class Rig:
    def __init__(self, adapter, server_pid):
        self.adapter = adapter
        self.server_pid = server_pid
        self.launched = []

    @property
    def is_embedded(self):
        return hasattr(self.adapter, "start")

    def launch(self, **options):
        """Start the system's commands, and do not wait for them."""
        log = Path(probe.FOLDER, "workers.log")
        self.launched = [processes.spawn(command, log) for command in self.adapter.commands(**options)]

    def start(self, **options):
        """Start the system, and wait until it accepts runs."""
        if self.is_embedded:
            self.adapter.start()
        else:
            self.launch(**options)
        if hasattr(self.adapter, "is_ready"):
            self.wait_until(self.adapter.is_ready, "the system to start", step=0.05)

    def warm_up(self, **options):
        """Start the system, run a few jobs, and wait until its slowest worker has booted too."""
        self.start(**options)
        target = probe.counted() + WARM_UP_RUNS
        self.adapter.enqueue("count", WARM_UP_RUNS)
        self.wait_for_count(target)
        self.settle()

    def settle(self):
        self.wait_until(lambda: self.activity(0.2)[0] < BUSY_CORES, "the system to go quiet")

    def stop(self):
        """Stop the system as a service manager would."""
        for process in self.launched:
            process.terminate()
        for process in self.launched:
            process.wait(60)
        self.launched = []

    def wait_until(self, condition, what, **options):
        def check():
            for process in self.launched:
                if process.poll() is not None:
                    raise BenchError(f"the system exited with status {process.returncode}: see workers.log")
            return condition()

        return processes.wait_until(check, what, **options)

    def wait_for_count(self, target, timeout=120):
        return self.wait_until(lambda: probe.counted() >= target, f"{target:,} runs", timeout=timeout)

    def wait_for_stamp(self, number):
        """Return that stamp, counting from 1. Stamps carry their own time, so polling can be slow."""
        self.wait_until(lambda: len(probe.stamps()) >= number, "a job to start", step=0.02)
        return probe.stamps()[number - 1]

    def members(self, with_server=True):
        """Every process of the system: workers, their parents, and the server."""
        roots = [os.getpid()] if self.is_embedded else [process.pid for process in self.launched]
        roots += [self.server_pid] if self.server_pid and with_server else []
        return [member for pid in roots for member in (psutil.Process(pid), *processes.descendants(pid))]

    def activity(self, seconds):
        """Watch for that long, and return the cores in use and the wake-ups a second."""
        members = self.members()
        before = processes.thread_activity(members)
        time.sleep(seconds)
        after = processes.thread_activity(members)
        after.pop(threading.get_native_id(), None)  # an embedded system is not charged for being watched
        cpu = turns = 0
        for thread, (cpu_now, turns_now) in after.items():
            cpu_then, turns_then = before.get(thread, (0, 0))
            cpu += cpu_now - cpu_then
            turns += turns_now - turns_then
        return cpu / seconds, turns / seconds


def measure(adapter_name, server_pid, workload, settings):
    adapter = importlib.import_module(f"benchmark.adapters.{adapter_name}")
    if hasattr(adapter, "install"):
        adapter.install()
    return pkgutil.resolve_name(f"benchmark.workloads.{workload}")(Rig(adapter, server_pid), **settings)


def main():
    status = 0
    try:
        Path(probe.FOLDER, "figures.json").write_text(json.dumps(measure(*json.loads(sys.argv[1]))))
    except Exception:
        traceback.print_exc()
        status = 1
    processes.kill(processes.descendants(os.getpid()))
    os._exit(status)  # the peers' exit handlers would wait for the workers that were just killed


if __name__ == "__main__":
    main()
