"""What a pool and its worker processes say to each other."""

import signal
import struct
from typing import Literal

from msgspec import Struct

from sched_protocol.durations import spell
from sched_protocol.jobs import JobSpec
from sched_protocol.pool.messages import Announced, Message, Outcome, Reached, Task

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
    """Runs to execute one after another, each for a ticket."""

    tasks: list[Task]


class Start(Message):
    """Runs to execute side by side."""

    tasks: list[Task]
    before: int
    """How many the worker was sent in this way before. It counts on from there in its journal."""
    confirm: bool


class Audit(Message):
    """Asks for an Account, which follows all that the worker has said of the runs that were sent before."""

    number: int


class Exit(Message):
    pass


class Stop(Message):
    run: int
    attempt: int
    ending: Halt


class Withdraw(Message):
    """The run has ended, so a Stop that still waits for it to begin can be forgotten."""

    run: int


class Allow(Message):
    """Renews the worker's allowance for results."""


class Booted(Message):
    jobs: list[JobSpec]
    notices: list[str]


class Took(Message):
    """Answers a Start that asks to be confirmed."""


class Done(Message):
    outcomes: list[Outcome]


class Spent(Message):
    """The worker has used up its allowance for results."""


class Kept(Message):
    """The run has finished, and its outcome waits for a new allowance."""

    run: int


class StuckAt(Message):
    run: int
    stack: str


class Account(Message):
    number: int
    runs: list[int]
    """Those that the worker has yet to report."""


Downward = Batch | Start | Audit | Exit
Control = Stop | Withdraw | Allow
"""Goes through the control pipe, as the worker's main thread may be busy with a job."""
Upward = Booted | Took | Done | Spent | Kept | StuckAt | Account | Reached | Announced
