"""Jobs that leave a trace in the working directory, and that wait at gates which a test opens."""

import asyncio
import ctypes
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from sched_jobs import every, job, on_boot, on_shutdown

VERSION = 1


def note(file, *words):
    with open(file, "a") as trace:
        trace.write(" ".join(map(str, words)) + "\n")


def pass_gate(name):
    while not Path(name).exists():
        time.sleep(0.005)


@on_boot
def boot():
    note("boots", os.getpid())
    if Path("broken").exists():
        raise RuntimeError("the database is away")
    if Path("slow-boot").exists():
        pass_gate("boot-gate")


@on_shutdown
def shut_down():
    note("trace", "shutdown")


@job
def identify():
    return os.getpid(), VERSION


@job
def gated(name="gate"):
    note("started", os.getpid())
    pass_gate(name)
    note("trace", "finished")
    return VERSION


@job(on_crash="fail")
def at_most_once():
    gated()


@job
def step(number, then=None):
    note("steps", number)
    if then == "block":
        gated()
    elif then == "hold the GIL":
        hold_the_gil()
    elif then == "die once" and not Path("died").exists():
        Path("died").touch()
        os.kill(os.getpid(), 9)


@job
async def async_step(number):
    note("steps", number)


@job
async def leave_a_heartbeat():
    async def beat():
        while True:
            note("beats")
            await asyncio.sleep(0.005)

    globals()["heartbeat"] = asyncio.create_task(beat())


@job
def hold_the_gil():
    note("started", os.getpid())
    ctypes.PyDLL(None).sleep(600)


@job(stop_grace="50ms")
def stubborn():
    note("started", os.getpid())
    while True:
        with suppress(BaseException):
            time.sleep(600)


@job
def breed():
    if not Path("children").exists():
        ways = [{}, {"start_new_session": True}, {"env": {}, "process_group": 0}]
        note("children", *(subprocess.Popen(["/bin/sleep", "600"], **way).pid for way in ways))
        gated()


@job(max_crashes=3)
def poison():
    ctypes.string_at(0)


@job
def hoard(megabytes):
    globals().setdefault("kept", []).append(b"x" * megabytes * 2**20)
    return os.getpid()


if os.environ.get("TICK"):

    @job(every(os.environ["TICK"]), overlap="allow", missed="all")
    def tick():
        pass
