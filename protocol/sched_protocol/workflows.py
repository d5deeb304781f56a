"""A workflow's log says all that has happened to it. A replay turns the log into commands.

The log only grows, and its order decides every race. So a wait ends in the same way at each replay.
The entries are stored: a new field goes last, with a default.
"""

from typing import Annotated

from msgspec import Meta, Struct, msgpack

from .jobs import Id, Instant, Name, Seconds
from .records import AttemptInfo, RunState
from .requests import Enqueue
from .text import quoted

Target = Annotated[int, Meta(ge=-(2**31), le=2**62)]
"""It is a run's id or, for a step that has none yet, the complement of its place among the new steps."""

SleepMark = tuple[int, float | None]
"""A sleep is known by the number of the call before it, and by its length unless it ends at a given time."""

_ARRAY = b"\xdd"
_HEADER_BYTES = 5


class Calls(Struct, array_like=True, gc=False):
    """These are calls in a row of one job, or of one effect such as `record`."""

    subject: str
    keys: list[bytes]
    previews: list[str]
    """They show the calls to people. One is empty if its key is the packed call itself."""
    values: list[bytes] | None = None
    """Effects have the values that they gave. Steps have runs instead."""


class Notes(Struct, array_like=True, gc=False):
    """A replay leaves these for the later ones. Calls go by their number, and entries by their position."""

    seen: Id
    """The log had this many entries when the replay began."""
    calls: list[Calls] = []
    is_wait: bool = False
    handled: list[int] = []
    """The workflow has gone on from these failures, so a retry leaves them as they are."""
    blamed: list[int] = []
    """These failures have ended it after all. The sleeps of its clean-up go with them."""
    excused: list[int] = []
    """Later replays need not make these calls."""
    reruns: list[Id] = []
    """These steps are to run again, after a retry of the workflow."""
    fan_out: int | None = None
    """It waits for a part of the fan-out that begins with this run."""
    headers: dict[str, str] | None = None
    """Later replays continue the trace of the first by these, if the run's meta names none."""
    settled: list[int] = []
    """It has failed in a clean-up or for good, so the next retry leaves these steps as they are."""
    revived: list[int] = []
    """It cancelled these runs in a clean-up, which the next retry undoes."""
    slept: list[tuple[int, int]] = []
    """It is the first to go on from these sleeps. Each has the number of the call that comes next."""


class Entry(Struct, array_like=True, gc=False):
    pass


class Replayed(Entry, tag=0):
    notes: Notes
    runs: list[int]
    """The ids of the steps among its calls."""
    cancelled: list[int]
    awaited: int | str | SleepMark | None = None
    """It ended in a wait for this run (among others), message or sleep."""


class RunEnded(Entry, tag=1):
    """A step has finished, or another run that the workflow waits for."""

    run: int
    job: str
    queue: str
    priority: int
    state: RunState
    attempts: int
    enqueued_at: float
    started_at: float | None
    finished_at: float | None
    error: str | None = None
    reason: str | None = None
    result: bytes | None = None
    last_failure: AttemptInfo | None = None


class MessageSent(Entry, tag=2):
    name: str
    value: bytes


class TimeUp(Entry, tag=3):
    """A sleep is over, or a wait for these runs or this message has timed out."""

    runs: list[int]
    message: str | None
    sleep: SleepMark | None


class CancelAsked(Entry, tag=4):
    pass


class Retried(Entry, tag=5):
    accepts_changes: bool = False
    is_requested: bool = False
    """Only a retry that a client has asked for undoes a cancel."""


AnyEntry = Replayed | RunEnded | MessageSent | TimeUp | CancelAsked | Retried


class FanOut(Struct, array_like=True, gc=False):
    """A workflow that has its answer waits up to `linger` for the other parts, to spare it replays."""

    first: int
    last: int
    unfinished: int
    linger: Seconds


class Wait(Struct, array_like=True, gc=False):
    """A workflow waits for any of some runs, for a message, or in a sleep. An empty wait is over."""

    runs: list[Target] = []
    message: Name | None = None
    sleep: SleepMark | None = None
    seconds: Seconds | None = None
    until: Instant | None = None
    fan_out: FanOut | None = None

    @property
    def is_answered(self) -> bool:
        return not (self.runs or self.message or self.sleep)

    @property
    def awaited(self) -> int | str | SleepMark | None:
        return self.runs[0] if self.runs else self.message or self.sleep

    def __str__(self) -> str:
        if self.message:
            return f"the message {quoted(self.message)}"
        if len(self.runs) > 1:
            return f"the first of {len(self.runs):,} runs"
        if self.runs:
            return f"run {self.runs[0]}" if self.runs[0] > 0 else "a new step"
        return "the end of a sleep" if self.sleep else "the rest of a fan-out"


class Start(Struct, array_like=True, gc=False):
    request: Enqueue
    after: list[Target]


class Commands(Struct, array_like=True, gc=False):
    """The core applies all that one replay asks for in one commit."""

    notes: Notes
    seen_bytes: Id
    starts: list[Start] = []
    messages: list[tuple[Target, Name, bytes]] = []
    cancels: list[Target] = []
    watches: list[Target] = []
    """These runs are not its steps, and their ends are to be logged all the same."""
    wait: Wait | None = None
    failed_steps: list[Id] = []
    """It has learnt of these failures, which are now its own to deal with."""
    unread: list[Id] = []
    """It has ended without receiving the messages at these positions. A successor gets them."""
    accepts_changes: bool = False
    """Its steps that run again may make new calls, as it may."""


_decode_log = msgpack.Decoder(list[AnyEntry]).decode
decode_commands = msgpack.Decoder(Commands).decode
decode_wait = msgpack.Decoder(Wait).decode


def join_log(count: int, entries: bytes) -> bytes:
    """Entries are stored end to end. With a header before them, they are one list in msgpack."""
    return _ARRAY + count.to_bytes(_HEADER_BYTES - len(_ARRAY)) + entries


def read_log(log: bytes | None) -> tuple[list[AnyEntry], int]:
    """The entries, and the bytes that they take."""
    return (_decode_log(log), len(log) - _HEADER_BYTES) if log else ([], 0)
