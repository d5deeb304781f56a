"""Inside a workflow, enqueues, waits and messages go to the object that is current here."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Protocol, TypeVar

from sched_protocol.durations import Duration
from sched_protocol.errors import SchedError
from sched_protocol.jobs import JobSpec
from sched_protocol.records import RunStatus
from sched_protocol.requests import Enqueue, Send

from .values.signature import TypedSignature

T = TypeVar("T")


class Cancelled(BaseException):
    """A cancelled workflow gets this where it waits. It may run steps to clean up.

    Like asyncio's CancelledError, it passes `except Exception`.
    """


class WorkflowError(SchedError):
    """The workflow cannot go on as it is, and `retry=` does not apply."""


class Diverged(WorkflowError):
    """A replay has made another call than the one that is recorded."""


class Durable(Protocol):
    """This is a replay or, for a workflow that is called as a plain function, a stand-in for one."""

    @property
    def is_repeating(self) -> bool:
        """Whether an earlier replay has passed this point, or a later one will."""

    def start(
        self, request: Enqueue, after: Sequence[int], signature: TypedSignature, spec: JobSpec | None
    ) -> list[Any]:
        """Returns a handle on each step."""

    def wait(self, run: Any, timeout: Duration | None) -> RunStatus: ...
    def first(self, runs: Sequence[T], timeout: Duration | None) -> T: ...
    def sleep(self, length: Duration | datetime) -> None: ...
    def receive(self, name: str, timeout: Duration | None) -> Any: ...
    def record(self, function: Callable[[], T], key: str | None = None) -> T: ...
    def send(self, run: Any, message: Send) -> None: ...
    def cancel(self, run: Any) -> bool: ...


current_workflow: ContextVar[Durable | None] = ContextVar("sched_workflow", default=None)


def is_repeating() -> bool:
    """What a workflow prints, logs or emits at such a point is dropped, so that it appears once."""
    workflow = current_workflow.get()
    return workflow is not None and workflow.is_repeating


def require_workflow(method: str) -> Durable:
    if (workflow := current_workflow.get()) is None:
        raise RuntimeError(f"context().{method}() works only in a function with @workflow, on its own thread")
    return workflow


def outside_workflow(function: Callable[[], T]) -> T:
    """Call code that runs only once, and so may do as it likes."""
    token = current_workflow.set(None)
    try:
        return function()
    finally:
        current_workflow.reset(token)
