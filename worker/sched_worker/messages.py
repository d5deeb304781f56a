"""What a pool and its worker processes say to each other."""

import signal
import struct
from typing import Literal

from msgspec import Struct

from sched_protocol.durations import spell
from sched_protocol.jobs import JobSpec
from sched_protocol.pools import Announced, Message, Outcome, Reached, Task

from .config import Code

BRIEFING = "SCHED_WORKER_BRIEFING"
MARK = "SCHED_WORKER_MARK"
"""Every process that a worker starts inherits this variable, by which it is found when the worker is gone."""
SOCKET = "pool.sock"
STACK_SIGNAL = signal.SIGUSR2
"""Makes a worker write down its stacks, even while C code holds the GIL."""

FLAG = b"\0\xfe\xffsched\xff\xfe\0"
HEADER = struct.Struct("<QH")
"""Follows FLAG in a worker's output: a run, and how many bytes of its text come next. Zero ends the run."""

Halt = Literal["cancelled", "timed_out"]


def reason_for(ending: Halt, task: Task) -> str:
    return "cancelled" if ending == "cancelled" else f"timed out after {spell(task.timeout or 0)}"


class Briefing(Struct):
    """All that a new worker is told. The numbers are descriptors that it inherits."""

    code: Code
    threads: int
    folder: str
    journal: str
    last_words: str
    """A file for why it cannot boot, or for its stacks when it is stuck or crashes."""
    tickets: int
    control: int
    lifeline: int
    output: int
    """The reading end of its own standard output."""


class Batch(Message):
    tasks: list[Task]
    shared: bool


class Exit(Message):
    pass


class Stop(Message):
    """Goes through the control pipe, as the worker's main thread may be busy with the job."""

    run: int
    attempt: int
    ending: Halt


class Booted(Message):
    jobs: list[JobSpec]
    notices: list[str]


class Done(Message):
    outcomes: list[Outcome]


class StuckAt(Message):
    run: int
    stack: str


Downward = Batch | Exit
Upward = Booted | Done | StuckAt | Reached | Announced
