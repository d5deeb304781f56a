"""How soon a quiet system reacts, and what it costs while it waits."""

import os
import random
import signal
import time

from benchmark import probe, processes
from benchmark.processes import BenchError
from benchmark.workloads import durations, percentiles


def latency(rig, samples):
    """From the enqueue call to the job's first line. Uneven gaps keep clear of any polling rhythm."""
    rig.warm_up()
    gaps, delays = random.Random(0), []
    for number in range(1, samples + 1):
        sent = time.time()
        rig.adapter.enqueue("stamp")
        time.sleep(gaps.uniform(0.02, 0.06))
        delays.append(rig.wait_for_stamp(number).at - sent)
    return percentiles(delays)


def result(rig, samples, **options):
    """From the enqueue call until the caller knows of the job's success."""
    rig.warm_up(**options)
    return percentiles(durations(lambda: rig.adapter.round_trip("count"), samples))


def replacement(rig, workers, kills, **options):
    """The idle system's memory, and the time from SIGKILL of a busy worker to its successor's first job."""
    rig.warm_up(workers=workers, **options)
    memory = processes.pss_mib(rig.members())
    rig.adapter.enqueue("occupy", workers + kills)
    rig.wait_for_stamp(workers)
    delays = []
    for number, victim in enumerate(probe.stamps()[:kills], workers + 1):
        rig.settle()
        killed = time.time()
        os.kill(victim.pid, signal.SIGKILL)
        delays.append(rig.wait_for_stamp(number).at - killed)
    return percentiles(delays) | {"mib": memory}


def crash(rig, kills):
    """From SIGKILL of the process that executes a job to that job's next start."""
    rig.warm_up()
    delays = []
    for kill in range(kills):
        rig.adapter.enqueue("linger")
        victim = rig.wait_for_stamp(2 * kill + 1).pid
        time.sleep(probe.LINGER_SECONDS / 3)
        if victim not in {member.pid for member in rig.members()}:
            raise BenchError("the job ended before it could be killed")
        killed = time.time()
        os.kill(victim, signal.SIGKILL)
        delays.append(rig.wait_for_stamp(2 * kill + 2).at - killed)
        time.sleep(probe.LINGER_SECONDS)
        rig.settle()
    return percentiles(delays)


def launch(rig, needs_supervisor=False):
    """From the command's launch to its first job, with the server up and that job already queued."""
    rig.warm_up()  # so that every system starts from a warm page cache and an existing store
    began, ran = relaunch(rig, needs_supervisor)
    return {"ms": 1000 * (ran - began)}


def relaunch(rig, needs_supervisor):
    """Stop the system, queue a job, and launch it again. Return the times of the launch and of that job."""
    number = len(probe.stamps()) + 1
    rig.stop()
    if needs_supervisor:
        rig.start(workers=0)
    rig.adapter.enqueue("stamp")
    rig.stop()
    began = time.time()
    rig.launch()
    return began, rig.wait_for_stamp(number).at


def idle(rig, seconds):
    """Memory, CPU and wake-ups of all the system's processes, the server included."""
    rig.warm_up()
    time.sleep(2)  # for what the warm-up has set going
    cores, wake_ups = rig.activity(seconds)
    return {"mib": processes.pss_mib(rig.members()), "cpu_percent": 100 * cores, "wake_ups": wake_ups}
