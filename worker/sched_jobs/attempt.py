"""A running job learns of its attempt through `context()`, and can end it with `RetryAfter` or `Fail`."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from sched_protocol.durations import Duration, format_duration, seconds
from sched_protocol.limits import ERROR_CHARACTERS, EVENT_BYTES, NAME_CHARACTERS
from sched_protocol.pool.messages import AttemptEvent, EventEmitted, ProgressReported, Task
from sched_protocol.records import RUNS_CHANNEL, Progress, RunStatus, to_datetime
from sched_protocol.text import clip, quoted
from sched_protocol.values import UnsupportedValue, pack, unpack_meta

from .durable import is_repeating, require_workflow

if TYPE_CHECKING:
    from logging import Logger


class _Run(Protocol):
    def wait(self) -> RunStatus: ...


T = TypeVar("T")
_R = TypeVar("_R", bound=_Run)

_token_set = threading.Condition()
"""All tokens share it, as most are never waited on and an Event costs more than a short job."""


class CancelToken:
    """A token is set when its run is cancelled or times out. A job that then returns soon is not killed."""

    _is_set = False

    def is_set(self) -> bool:
        return self._is_set

    def wait(self, timeout: Duration | None = None) -> bool:
        """Sleep until the token is set, or for `timeout`. Returns whether it is set."""
        with _token_set:
            return _token_set.wait_for(self.is_set, None if timeout is None else seconds(timeout, "timeout"))

    def set(self) -> None:
        with _token_set:
            self._is_set = True
            _token_set.notify_all()


class Context:
    """A context tells a running job about its attempt.

    In a plain call there is no task: `run_id` is None, and events and progress go nowhere.
    """

    def __init__(
        self, task: Task | None = None, send: Callable[[AttemptEvent], None] = lambda event: None
    ) -> None:
        self._task = task
        self._send = send
        self.args: tuple[Any, ...] = ()
        self.kwargs: dict[str, Any] = {}
        self.cancelled = CancelToken()

    @property
    def run_id(self) -> int | None:
        return (self._task.run or None) if self._task else None

    @property
    def job(self) -> str | None:
        return self._task.job if self._task else None

    @property
    def attempt(self) -> int:
        """The first attempt is number 1."""
        return self._task.attempt - self._task.waits if self._task else 1

    @property
    def is_last_attempt(self) -> bool:
        """Whether `retry` allows no further attempt, should this one raise or time out."""
        return not (self._task and self._task.retries_left)

    @property
    def scheduled_for(self) -> datetime | None:
        """The slot that this run is for, in UTC."""
        return to_datetime(self._task.scheduled_for) if self._task else None

    @cached_property
    def meta(self) -> dict[str, str]:
        """What `using(meta=...)`, the `@on_enqueue` hooks and tracers gave the run."""
        return unpack_meta(self._task.meta if self._task else None)

    @cached_property
    def log(self) -> "Logger":
        """What it logs at INFO and above is kept with the attempt."""
        import logging

        logger = logging.getLogger(f"sched.job.{self.job}" if self.job else "sched.job")
        logger.setLevel(logger.level or logging.INFO)
        return logger

    def emit(self, channel: str, event: str, data: Any = None) -> None:
        """Send an event to whoever is subscribed to the channel now. Events are not stored."""
        for field, name in ("channel", channel), ("event", event):
            if not isinstance(name, str) or not 0 < len(name) <= NAME_CHARACTERS or not name.isprintable():
                raise ValueError(
                    f"{field} must be 1 to {NAME_CHARACTERS} printable characters, not {quoted(name)}"
                )
        if channel == RUNS_CHANNEL:
            raise ValueError(f"the channel {RUNS_CHANNEL!r} is kept for the life cycle of runs")
        packed = pack(data, "the event's data")
        if len(packed) > EVENT_BYTES:
            raise UnsupportedValue(f"cannot carry the event's data: it is over {EVENT_BYTES // 1024} KiB")
        if self._task and not is_repeating():
            self._send(EventEmitted(self._task.run, self._task.job, channel, event, packed))

    def progress(
        self, done: float | None = None, total: float | None = None, message: str | None = None
    ) -> None:
        """Show how far the run has come: `progress(3, 10)`, `progress(0.3)` or `progress(message="...")`."""
        progress = Progress(
            None if done is None else float(done),
            None if total is None else float(total),
            None if message is None else clip(str(message), ERROR_CHARACTERS),
        )
        if self._task and not is_repeating():
            self._send(ProgressReported(self._task.run, self._task.attempt, progress))

    def sleep(self, length: Duration | datetime) -> None:
        """In a workflow, wait for this long or until then, without holding a worker."""
        require_workflow("sleep").sleep(length)

    def receive(self, name: str, timeout: Duration | None = None) -> Any:
        """In a workflow, the next message of this name, however early it came. Raises TimeoutError."""
        return require_workflow("receive").receive(name, timeout)

    def first(self, *runs: _R, timeout: Duration | None = None) -> _R:
        """In a workflow, the run that finished first, in whichever way. Raises TimeoutError."""
        if not runs:
            raise ValueError("first() needs at least one run")
        return require_workflow("first").first(runs, timeout)

    def record(self, function: Callable[[], T]) -> T:
        """In a workflow, call this once, and get the same value at every replay."""
        if not callable(function):
            raise TypeError(
                f"record() takes a function, as in record(uuid4), not its value {quoted(function)}"
            )
        return require_workflow("record").record(function)


current: ContextVar[Context | None] = ContextVar("sched_attempt", default=None)


def context() -> Context:
    """The attempt that the calling code belongs to."""
    return current.get() or Context()


class RetryAfter(Exception):
    """Run again after this long. The attempt does not count against `retry`."""

    seconds = 1.0  # This serves a subclass that does not call `__init__`.

    def __init__(self, duration: Duration) -> None:
        self.seconds = seconds(duration, "RetryAfter's duration")
        super().__init__(f"asked to run again after {format_duration(self.seconds)}")


class Fail(Exception):
    """Fail for good, whatever `retry` says, and still leave a result."""

    result: Any = None  # This serves a subclass that does not call `__init__`.

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
