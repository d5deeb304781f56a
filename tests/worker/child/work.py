"""The jobs that this folder's real supervisors run, as the module `jobs`."""

import asyncio
import contextlib
import ctypes
import dataclasses
import logging
import os
import re
import subprocess
import sys
import time
import uuid

from sched_jobs import Client, Fail, Retry, RetryAfter, context, job


def arrive(gate, pid=None):
    (gate / f"arrived-{uuid.uuid4().hex}.{pid or os.getpid()}").touch()


def pass_through(gate):
    arrive(gate)
    while not (gate / "open").exists():
        time.sleep(0.005)
    return os.getpid()


@job
def echo(value):
    return value


@job
async def echo_async(value):
    await asyncio.sleep(0)
    return value


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


@job
async def raise_frozen():
    raise Frozen(7)


@job
def pid():
    return os.getpid()


@job
def do(source):
    """Do whatever the test says."""
    exec(source, scope := globals().copy())
    return scope.get("result")


do_twice = job(name="jobs.do_twice", retry=Retry(2, backoff=0), max_crashes=2)(do)
do_at_most_once = job(name="jobs.do_at_most_once", on_crash="fail")(do)


@job
async def do_async(source):
    return do(source)


@job
def hold(gate, line=None):
    if line:
        print(line, "before")
        context().progress(1, 2, line)
    found = pass_through(gate)
    if line:
        print(line, "after")
    return found


hold_two = job(name="jobs.hold_two", concurrency=2)(hold)


@job
async def hold_async(gate, line=None):
    print(line, "before")
    arrive(gate)
    while not (gate / "open").exists():
        await asyncio.sleep(0.005)
    print(line, "after")
    return os.getpid()


@job(stop_grace="1m")
def polite(gate):
    arrive(gate)
    context().cancelled.wait()
    print("cleaned up")


@job(stop_grace="1m")
async def polite_async(gate):
    arrive(gate)
    try:
        await asyncio.Event().wait()
    finally:
        print("cleaned up")


@job(stop_grace="1m")
def polite_wrapped(gate):
    """As a plain decorator around an `async def` makes it."""
    return polite_async(gate)


@job(stop_grace="200ms")
async def stubborn_async(gate):
    arrive(gate)
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()


@job(stop_grace="200ms")
async def hold_in_thread(gate):
    await asyncio.to_thread(pass_through, gate)


@job(stop_grace="1m")
async def await_child(gate):
    child = await asyncio.create_subprocess_shell(
        "sleep 600 & echo $!; wait; echo went on >&2", stdout=subprocess.PIPE
    )
    arrive(gate, int(await child.stdout.readline()))
    await child.wait()


def start_child_and_orphan(gate):
    arrive(gate, subprocess.Popen(["sleep", "600"], env={"PATH": os.environ["PATH"]}).pid)
    arrive(gate, int(subprocess.check_output("sleep 600 >&- & echo $!", shell=True, start_new_session=True)))


@job(stop_grace="1m")
def polite_parent(gate):
    start_child_and_orphan(gate)
    context().cancelled.wait()


@job(stop_grace="1m")
async def polite_parent_async(gate):
    await asyncio.to_thread(start_child_and_orphan, gate)
    await asyncio.to_thread(subprocess.run, ["sleep", "600"])


@job(stop_grace="1m")
async def start_tasks(gate):
    async def part(name):
        try:
            arrive(gate)
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.02 * len(name))
            print(name, "cleaned up")

    loose = asyncio.create_task(part("a"))
    await asyncio.gather(part("bb"), part("cccc"))
    await loose


@job
def echo_in_children(gate, line):
    pass_through(gate)
    print(line, 1)
    subprocess.run(f"echo {line} 2; echo {line} 3 >&2", shell=True)
    print(line, 4)
    subprocess.run(["echo", line, "5"], stdout=sys.stdout)
    return subprocess.check_output(["echo", line], text=True)


@job
async def echo_in_children_async(gate, line):
    result = await asyncio.to_thread(echo_in_children, gate, line)
    await (await asyncio.create_subprocess_exec("echo", line, "6")).wait()
    return result


@job(stop_grace="200ms")
def stuck_in_c(gate):
    """With a child and a daemon. A PyDLL call keeps the GIL."""
    arrive(gate, subprocess.Popen(["sleep", "600"]).pid)
    daemon = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True, stdout=-3).pid)"
    arrive(gate, int(subprocess.check_output([sys.executable, "-S", "-c", daemon])))
    arrive(gate)
    while True:
        ctypes.PyDLL(None).sleep(600)


@job(stop_grace="200ms", retry=Retry(2, backoff=0), timeout="100ms")
def backtrack():
    re.match("(a+)+$", "a" * 64 + "!")


@job
def chatter():
    print("printed")
    print("on stderr", file=sys.stderr)
    context().log.info("logged by the context")
    logging.getLogger("library").warning("logged by a library")
    os.write(1, b"written in C \xff\n")
    subprocess.run(["sh", "-c", "echo from a child; echo its stderr >&2"])
    print("no newline", end="")


@job
def announce(channel, count=1, size=0):
    for number in range(count):
        context().emit(channel, "odd" if number % 2 else "even", (number, bytes(size)))


@job
def give_up(result):
    raise Fail("no such account", result)


@job
def defer(times):
    if context().attempt <= times:
        raise RetryAfter("1ms")
    return context().attempt


@job
def wait_for_child():
    return echo.enqueue(1).result()


@job
def add_results(ids):
    return sum(Client().get(run_id).result() for run_id in ids)


@job
def fan_out(count):
    parts = echo.enqueue_many([(number,) for number in range(count)])
    return add_results.using(after=parts).enqueue([part.id for part in parts]).id
