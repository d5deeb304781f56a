"""A line's command runs in a shell as under cron, and what it writes is printed."""

import asyncio
import codecs
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from contextlib import suppress
from uuid import uuid4

import psutil

from sched_jobs.attempt import Fail
from sched_worker.system.process_tree import mark_of

from .environment import can_enter

_MARK = "SCHED_COMMAND"
"""Its value is one command's alone, and finds even those of its processes that became daemons."""
_EXIT_SECONDS = 1.0
_CHUNK_BYTES = 64 * 1024
_TAIL_CHARACTERS = 300


async def run_command(command: str, stdin: str, environment: dict[str, str], folder: str) -> None:
    """Ends when the command has exited and its output is closed. Cancelling ends all its processes."""
    mark = uuid4().hex
    if not can_enter(folder):
        raise Fail(f"commands start in HOME, and cannot enter {folder!r}: set HOME= to another folder")
    process = await asyncio.create_subprocess_exec(
        environment["SHELL"],
        "-c",
        command,
        stdin=PIPE if stdin else DEVNULL,
        stdout=PIPE,
        stderr=STDOUT,
        cwd=folder,
        env=environment | {_MARK: mark},
        process_group=0,  # Then `kill 0` in a script spares the worker.
    )
    try:
        if process.stdin:
            process.stdin.write(os.fsencode(stdin))
            process.stdin.close()
        last_line = await _print_output(process)
        status = await process.wait()
    except BaseException:
        await _end(process, mark)
        raise
    if status:
        raise Fail(f"{_describe_exit(status)}: {last_line}" if last_line else _describe_exit(status))


async def _print_output(process: Process) -> str:
    """Returns the last line, which often has the cause of a failure."""
    assert process.stdout
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    tail = ""
    while True:
        chunk = await process.stdout.read(_CHUNK_BYTES)
        text = decoder.decode(chunk, final=not chunk)
        print(text, end="", flush=True)
        tail = (tail + text)[-_TAIL_CHARACTERS:]
        if not chunk:
            return tail.strip().rpartition("\n")[2]


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"the command was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"the command exited with status {status}"


async def _end(process: Process, mark: str) -> None:
    """SIGTERM lets a script clean up. What is left after that is killed."""
    family = _family(process.pid, mark)
    _send(signal.SIGTERM, family)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                await _print_output(process)
                await process.wait()
    finally:
        _send(signal.SIGKILL, family)
        while family := _family(process.pid, mark):  # They may fork as fast as they are found.
            if not _send(signal.SIGKILL, family):
                break
            await asyncio.sleep(0.01)


def _family(group: int, mark: str) -> set[psutil.Process]:
    family = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.status() != psutil.STATUS_ZOMBIE and (
                os.getpgid(process.pid) == group or mark_of(process.pid, _MARK) == mark
            ):
                family |= {process, *process.children(recursive=True)}
    return family


def _send(number: signal.Signals, processes: set[psutil.Process]) -> bool:
    """Whether it reached any. Those of another user, as under sudo, are out of reach."""
    reached = False
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
            reached = True
    return reached
