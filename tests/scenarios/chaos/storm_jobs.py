"""The jobs of a storm. Each leaves its own evidence, in the working directory."""

import asyncio
import fcntl
import os
import random
import subprocess
import time
from contextlib import contextmanager

from sched_jobs import context, job, on_boot, workflow

EVIDENCE = os.open("evidence", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
STEPS = os.open("steps", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
NEVER = 10**6


@on_boot
def name_worker():
    """With --preload, the import is its template's."""
    global WORKER
    WORKER = f"{os.getpid()}-{time.time_ns()}"


@contextmanager
def witnessed(kind, number, timeout=0.0):
    """Hold the run's lock, which the kernel frees only when all that share it have ended."""

    def testify(event):
        os.write(EVIDENCE, f"{event} {kind} {number} {WORKER}\n".encode())

    with open(f"locks/{number}", "w") as lock:
        if not acquire(lock, timeout):
            testify("overlap")
        testify("start")
        yield lock
        testify("end")


def acquire(lock, timeout):
    deadline = time.monotonic() + timeout
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.005)
        else:
            return True


@job(name="quick", max_crashes=NEVER)
def quick(number):
    with witnessed("quick", number):
        pass


@job(name="slow", max_crashes=NEVER)
def slow(number):
    with witnessed("slow", number):
        time.sleep(random.uniform(0, 0.05))


@job(name="once", on_crash="fail")
def once(number):
    with witnessed("once", number):
        time.sleep(random.uniform(0, 0.02))


@job(name="awaits", max_crashes=NEVER)
async def awaits(number):
    with witnessed("awaits", number):
        await asyncio.sleep(random.uniform(0, 0.05))


@job(name="parent", max_crashes=NEVER)
def parent(number):
    """Its child shares the lock, and may leave the worker's session or shed its environment."""
    disguise = random.choice(({}, {"start_new_session": True}, {"env": {}}))
    # A child that has been sent SIGKILL does nothing more, but may take a moment to let go of the lock.
    with witnessed("parent", number, timeout=5.0) as lock:
        child = subprocess.Popen(["sleep", "600"], pass_fds=[lock.fileno()], **disguise)
        time.sleep(random.uniform(0, 0.03))
        child.kill()
        child.wait()


@job(name="step", max_crashes=NEVER)
def step(token):
    os.write(STEPS, f"{token} {context().run_id}\n".encode())
    return token


@workflow(name="flow", max_crashes=NEVER)
def flow(number):
    """It starts a step for each message as it comes, and then a fan-out."""
    run = context()
    mark = run.record(random.random)
    heard = []
    while (message := run.receive("news")) != "end":
        heard.append(step(f"{number} {mark} {message}"))
    run.sleep(0.05)
    parts = step.enqueue_many([(f"{number} {mark} part-{part}",) for part in range(10)])
    return heard + [part.result() for part in parts]
