"""A handle lets its holder wait for a run, read it and change it."""

from typing import Any, Generic, TypeAlias, TypeVar

from sched_jobs.attempt import current
from sched_jobs.transport import Transport
from sched_jobs.values.nodes import Misfit
from sched_jobs.values.signature import TypedSignature
from sched_protocol.durations import Duration, format_duration, seconds
from sched_protocol.errors import SchedError, UnknownRun
from sched_protocol.records import OutputChunk, RunInfo, RunStatus
from sched_protocol.requests import LONG_POLL_SECONDS, Action, ChangeRuns, GetRun, ReadOutput, Selector
from sched_protocol.text import quoted

from .sync_async import Awaiting, Blocking, Connected, Steps, Stream, operation, send, stream

R_co = TypeVar("R_co", covariant=True)


class RunFailed(SchedError):
    """The run failed, or was cancelled or skipped. The message ends with the traceback from the worker."""

    def __init__(self, status: RunStatus) -> None:
        super().__init__(status)
        self.status = status
        self.state = status.state
        self.error = status.error
        self.traceback = status.traceback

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


class NotCommitted(SchedError):
    """The run was enqueued inside a transaction, and has no id here."""


class Handle(Connected, Generic[R_co]):
    """A handle stands for one run, with the operations that Run and AsyncRun share."""

    __slots__ = ("_id", "_signature")

    def __init__(
        self, run_id: int | None, transport: Transport, signature: TypedSignature | None = None
    ) -> None:
        """Only a handle that an enqueue has returned has a `signature`."""
        self._id = run_id
        self._via = transport
        self._signature = signature

    @property
    def id(self) -> int:
        if self._id is None:
            raise NotCommitted(
                "This run was enqueued in a transaction, so its handle has no id: "
                "not before Django's commit, and never with using(connection=...)."
            )
        return self._id

    @property
    def ref(self) -> str:
        """Text that names the run wherever an id is taken. It never waits for a supervisor."""
        return str(self.id)

    @operation
    def status(self) -> Steps[RunStatus]:
        """The run as it is now, with its arguments, result and attempts."""
        return send(GetRun(self.id))

    @operation
    def wait(self, timeout: Duration | None = None) -> Steps[RunStatus]:
        """The status once the run has finished, in whichever way. Raises TimeoutError."""
        return self._wait(timeout)

    @operation
    def result(self, timeout: Duration | None = None) -> Steps[R_co]:
        """What the job returned. Raises RunFailed, or TimeoutError, after which the run goes on."""
        status = yield from self._wait(timeout)
        if status.state != "succeeded":
            raise RunFailed(status)
        if status.error and status.packed_result is None:
            raise ResultUnavailable(f"Run {status.id} of {status.job} succeeded, but {status.error}")
        result: R_co
        try:
            result = (
                self._signature.unpack_result(status.packed_result)
                if self._signature and status.packed_result
                else status.result
            )
        except Misfit as error:
            raise ResultUnavailable(
                f"Run {status.id} of {status.job} succeeded, but this process's code does not fit {error}"
            ) from None
        return result

    @operation
    def cancel(self) -> Steps[bool]:
        """Drop the run if it is queued, or have it stopped if it is running. False if it had finished."""
        return self._change("cancel")

    @operation
    def retry(self) -> Steps[bool]:
        """Queue the run again. False unless it had failed or been cancelled."""
        return self._change("retry")

    @operation
    def delete(self) -> Steps[bool]:
        """Remove the run from the history. False if it is running."""
        return self._change("delete")

    @stream
    def logs(self, follow: bool = False) -> Stream[OutputChunk]:
        """The output of all attempts so far or, with `follow`, until the run finishes."""
        return read_output(self.id, follow)

    def _wait(self, timeout: Duration | None) -> Steps[RunStatus]:
        in_job = current.get() is not None
        # Its own child is refused even if that happens to be done, so that the mistake shows every time.
        if not (in_job and self._signature):
            for wait in self._polls(0 if in_job else timeout):
                status = yield from send(GetRun(self.id, wait))
                if status.finished:
                    return status
        if in_job:
            raise RuntimeError(
                f"A job cannot wait for run {self.id}, which may need this very worker. "
                "Enqueue the rest of the work with using(after=run)."
            )
        waited = format_duration(seconds(timeout or 0, "timeout"))
        why = f", as {status.error}" if status.reason else ""
        raise TimeoutError(f"Run {status.id} of {status.job} is still {status.state} after {waited}{why}.")

    def _change(self, action: Action) -> Steps[bool]:
        changed = yield from send(ChangeRuns(action, Selector(ids=(self.id,))))
        return changed.count > 0

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Handle) and self._id is not None and self._id == other._id)

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {'not committed' if self._id is None else self._id}>"


class Run(Handle[R_co], Blocking):
    """A run is one request to execute a job."""

    __slots__ = ()


class AsyncRun(Handle[R_co], Awaiting):
    """This is a Run whose methods are awaited."""

    __slots__ = ()


RunLike: TypeAlias = Handle[Any] | RunInfo | int | str


def id_of(run: RunLike) -> int:
    """An id may come as text, as from a URL or a command line."""
    if isinstance(run, Handle | RunInfo):
        return run.id
    if not isinstance(run, int | str) or isinstance(run, bool):
        raise TypeError(f"a run is named by its handle or its id, not by {quoted(run)}")
    digits = str(run).strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 18):
        raise UnknownRun.named(quoted(run))
    return int(digits)


def read_output(run_id: int, follow: bool) -> Stream[OutputChunk]:
    after = (0, 0)
    while True:
        page = yield from send(ReadOutput(run_id, after, LONG_POLL_SECONDS if follow else 0))
        if page.chunks:
            after = page.chunks[-1].attempt, page.chunks[-1].position
            yield page.chunks
        if page.finished or not (follow or page.chunks):
            return
