"""A handle lets its holder wait for a run, read it and change it."""

from typing import Any, Generic, TypeAlias, TypeVar, cast

from sched_jobs.attempt import current
from sched_jobs.durable import current_workflow
from sched_jobs.endings import class_name
from sched_jobs.net.io import is_loop_running
from sched_jobs.transport import Transport, default
from sched_jobs.values.nodes import Misfit
from sched_jobs.values.signature import TypedSignature
from sched_protocol.durations import Duration, format_duration, seconds
from sched_protocol.errors import SchedError
from sched_protocol.records import OutputChunk, RunInfo, RunStatus
from sched_protocol.requests import (
    LONG_POLL_SECONDS,
    Action,
    ChangeRuns,
    GetRun,
    ReadOutput,
    Selector,
    Success,
)
from sched_protocol.text import quoted
from sched_protocol.values import unpack

from .delivery import Delivery
from .messages import Message
from .receipt import NotCommitted, Pending, find_id, known_id, read_ref
from .sync_async import Awaiting, Blocking, Connected, Steps, Stream, operation, perform, send, stream

_LATE_ID_SECONDS = 3.0
"""An outage may stretch a caller's timeout by this long while the id is looked up."""

R_co = TypeVar("R_co", covariant=True)


class RunFailed(SchedError):
    """The run failed, or was cancelled or skipped. The message ends with the traceback from the worker."""

    def __init__(self, status: RunStatus) -> None:
        super().__init__(status)
        self.status = status
        self.state = status.state
        self.error = status.error
        self.traceback = status.traceback
        self._error_types = (
            status.history[-1].error_types if status.history and self.state == "failed" else ()
        )

    @property
    def error_type(self) -> str | None:
        """The name of the exception's class, as in `shop.errors.Declined`. None if the job raised none."""
        return self._error_types[0] if self._error_types else None

    def raised(self, *kinds: type[BaseException]) -> bool:
        """Whether the job raised one of these classes, or a subclass. Only their names are compared."""
        return any(class_name(kind) in self._error_types for kind in kinds)

    @property
    def result(self) -> Any:
        """What the job passed to `Fail`."""
        return self.status.result

    def __str__(self) -> str:
        ending = "failed" if self.state == "failed" else f"was {self.state}"
        headline = f"Run {self.status.id} of {self.status.job} {ending}: {self.error}"
        return f"{headline}\n\n{self.traceback.rstrip()}" if self.traceback else headline


class ResultUnavailable(SchedError):
    """The run succeeded, but what it returned could not be carried, or cannot be rebuilt here."""


class Handle(Connected, Generic[R_co]):
    """A handle stands for one run, with the operations that Run and AsyncRun share."""

    __slots__ = ("_is_own", "_run", "_signature")
    _is_step = False
    """A step equals only itself, as asking for its id can make its workflow wait."""

    def __init__(
        self,
        run: int | Pending,
        transport: Transport,
        signature: TypedSignature | None = None,
        is_own: bool = False,
    ) -> None:
        """A handle that came from the job has its `signature`. One that an enqueue returned `is_own`."""
        self._run = run
        self._via = transport
        self._signature = signature
        self._is_own = is_own

    @property
    def id(self) -> int:
        """It is asked for if no supervisor answered the enqueue. On an event loop, it is asked only once."""
        if (run_id := known_id(self._run)) is not None:
            return run_id
        return perform(self._via, find_id(self._run, 0.0 if is_loop_running() else None))

    @property
    def ref(self) -> str:
        """Text that names the run wherever an id is taken. It never waits for a supervisor or a commit."""
        return str(self._run)

    @operation
    def status(self) -> Steps[RunStatus]:
        """The run as it is now, with its arguments, result and attempts."""
        return read_status(self._run)

    @operation
    def wait(self, timeout: Duration | None = None) -> Steps[RunStatus]:
        """The status once the run has finished, in whichever way. Raises TimeoutError."""
        return cast("Steps[RunStatus]", self._wait(timeout))

    @operation
    def result(self, timeout: Duration | None = None) -> Steps[R_co]:
        """What the job returned. Raises RunFailed, or TimeoutError, after which the run goes on."""
        status = yield from self._wait(timeout, is_for_result=True)
        if isinstance(status, RunStatus) and status.state != "succeeded":
            raise RunFailed(status)
        if status.error and status.packed_result is None:
            raise ResultUnavailable(f"Run {status.id} of {status.job} succeeded, but {status.error}")
        result: R_co = self._unpack(status.packed_result, status.id, status.job)
        return result

    @operation
    def cancel(self) -> Steps[bool]:
        """Drop the run if it is queued, or have it stopped if it is running. False if it had finished."""
        return self._change("cancel")

    @operation
    def retry(self, *, accept_changes: bool = False) -> Steps[bool]:
        """Queue the run again. False unless it had failed or been cancelled.

        With `accept_changes`, a workflow that has diverged makes its new calls.
        """
        return self._change("retry", bool(accept_changes))

    @operation
    def delete(self) -> Steps[bool]:
        """Remove the run from the history. False if it is running, or is a step that its workflow needs."""
        return self._change("delete")

    @stream
    def logs(self, follow: bool = False) -> Stream[OutputChunk]:
        """The output of all attempts so far or, with `follow`, until the run finishes."""
        return read_output(self._run, follow)

    def _unpack(self, packed: bytes | None, run: int, job: str) -> Any:
        try:
            return packed and (self._signature.unpack_result(packed) if self._signature else unpack(packed))
        except Misfit as error:
            raise ResultUnavailable(
                f"Run {run} of {job} succeeded, but this process's code does not fit {error}"
            ) from None

    def _wait(self, timeout: Duration | None, is_for_result: bool = False) -> Steps[RunStatus | Success]:
        if workflow := current_workflow.get():
            return workflow.wait(self, timeout)
        in_job = current.get() is not None
        # Its own child is refused even if that happens to be done, so that the mistake shows every time.
        if not (in_job and self._is_own):
            if not isinstance(run := self._run, int):
                patience = None if timeout is None else seconds(timeout, "timeout") + _LATE_ID_SECONDS
                run = yield from find_id(run, patience)
            for wait in self._polls(0 if in_job else timeout):
                answer: RunStatus | Success = yield GetRun(run, wait, is_for_result)
                if isinstance(answer, Success) or answer.finished:
                    return answer
                status = answer
        if in_job:
            raise RuntimeError(
                f"A job cannot wait for run {self.ref}, which may need this very worker. "
                "Make it a @workflow, or enqueue the rest of the work with using(after=run)."
            )
        waited = format_duration(seconds(timeout or 0, "timeout"))
        why = f", as {status.error}" if status.reason else ""
        why = f", as it waits for {status.waits_for}" if status.waits_for else why
        raise TimeoutError(f"Run {status.id} of {status.job} is still {status.state} after {waited}{why}.")

    def _change(self, action: Action, accept_changes: bool = False) -> Steps[bool]:
        if action == "cancel" and (workflow := current_workflow.get()):
            return workflow.cancel(self)
        run_id = yield from find_id(self._run)
        changed = yield from send(ChangeRuns(action, Selector(ids=(run_id,)), accept_changes=accept_changes))
        return changed.count > 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Handle) or other._is_step:
            return False
        try:
            return self.ref == other.ref or self.id == other.id
        except NotCommitted:
            return False

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {known_id(self._run) or self._run}>"


class Run(Handle[R_co], Blocking):
    """A run is one request to execute a job."""

    __slots__ = ()

    def send(
        self, name: str, value: Any = None, *, connection: Any = None, on_commit: bool = True
    ) -> bool | None:
        """Store a message for the workflow. False if that had finished, and None if the answer must wait."""
        message, delivery = Message(name, value, self._run), Delivery(connection, on_commit)
        if workflow := current_workflow.get():
            delivery.refuse_connection()
            workflow.send(self, message.request)
            return None
        return message.send(self._transport(), delivery)


class AsyncRun(Handle[R_co], Awaiting):
    """This is a Run whose methods are awaited."""

    __slots__ = ()

    async def send(self, name: str, value: Any = None, *, connection: Any = None) -> bool | None:
        return await Message(name, value, self._run).asend(self._transport(), Delivery(connection))


RunLike: TypeAlias = Handle[Any] | RunInfo | int | str


def read_run(run: RunLike) -> int | Pending:
    if isinstance(run, Handle):
        return run._run
    if isinstance(run, RunInfo):
        return run.id
    if not isinstance(run, int | str) or isinstance(run, bool):
        raise TypeError(f"a run is named by its handle, its id or its ref, not by {quoted(run)}")
    return read_ref(str(run))


def id_in_workflow(run: int | Pending) -> int:
    """A workflow's commands name runs by id, so one that goes by a ref is looked up."""
    return run if isinstance(run, int) else perform(default(), find_id(run))


def read_status(run: int | Pending) -> Steps[RunStatus]:
    return cast(RunStatus, (yield from send(GetRun((yield from find_id(run))))))


def read_output(run: int | Pending, follow: bool) -> Stream[OutputChunk]:
    run_id = yield from find_id(run)
    after = (0, 0)
    while True:
        page = yield from send(ReadOutput(run_id, after, LONG_POLL_SECONDS if follow else 0))
        if page.chunks:
            after = page.chunks[-1].attempt, page.chunks[-1].position
            yield page.chunks
        if page.finished or not (follow or page.chunks):
            return
