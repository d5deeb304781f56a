"""A tracer is shown two operations, an enqueue and an attempt, in the terms of the messaging conventions."""

from typing import Any, NamedTuple

from msgspec import Struct

from sched_jobs.attempt import Context, Fail
from sched_jobs.client.enqueue_hooks import Enqueuing
from sched_jobs.define.job import Job
from sched_jobs.endings import class_name, decisive, is_retryable
from sched_protocol.pool.messages import Outcome, Task
from sched_protocol.workflows import Replayed, read_log

Attributes = dict[str, str | int]

_NO_FAILURE = ("succeeded", "deferred", "cancelled", "suspended")


class Failure(NamedTuple):
    kind: str
    """The exception's class or, without an exception, the attempt's ending."""
    message: str
    exception: BaseException | None


class TracedEnqueue(Struct):
    enqueuing: Enqueuing
    headers: dict[str, str] = {}
    """Tracers put the trace's context here. It goes into the runs' meta as far as there is room."""
    exception: BaseException | None = None

    @property
    def job(self) -> str:
        return self.enqueuing.job

    @property
    def attributes(self) -> Attributes:
        enqueuing = self.enqueuing
        attributes = _attributes("send", self.job, enqueuing.queue)
        if enqueuing.count > 1:
            attributes["messaging.batch.message_count"] = enqueuing.count
        elif enqueuing.first_id:
            attributes["messaging.message.id"] = str(enqueuing.first_id)
        return attributes

    @property
    def failure(self) -> Failure | None:
        error = self.exception
        # A request that is cancelled while it enqueues has not failed.
        return Failure(class_name(type(error)), str(error), error) if isinstance(error, Exception) else None


class TracedAttempt(Struct):
    task: Task
    definition: Job[..., Any]
    context: Context
    started_at: float
    outcome: Outcome | None = None
    """It is set before the tracer's block is left. A lost attempt has it from the start."""
    is_final: bool = False
    """Whether the run ends with this attempt. It is set with the outcome."""
    exception: BaseException | None = None
    headers: dict[str, str] = {}
    """A tracer that begins a workflow's trace puts its context here, for the later replays."""

    @property
    def job(self) -> str:
        return self.task.job

    @property
    def carrier(self) -> dict[str, str]:
        """The headers of the trace that it is to continue are among these."""
        entries, _ = read_log(self.task.log)
        noted = (entry.notes.headers for entry in entries if type(entry) is Replayed and entry.notes.headers)
        return next(noted, {}) | self.context.meta

    @property
    def is_lost(self) -> bool:
        """Whether its worker died, so that this worker reports it afterwards."""
        return self.outcome is not None and self.outcome.is_lost

    @property
    def attributes(self) -> Attributes:
        details = self.task.details
        attributes = _attributes("process", self.job, details.queue if details else None)
        attributes["messaging.sched.attempt"] = self.context.attempt
        if self.task.run:
            attributes["messaging.message.id"] = str(self.task.run)
        if details and details.schedule:
            attributes["messaging.sched.schedule"] = details.schedule
        if slot := self.context.scheduled_for:
            attributes["messaging.sched.scheduled_for"] = slot.isoformat()
        if self.outcome:
            attributes["messaging.sched.ending"] = self.outcome.ending
        return attributes

    @property
    def failure(self) -> Failure | None:
        if self.outcome is None or self.outcome.ending in _NO_FAILURE:
            return None
        kind = self.outcome.ending if self.exception is None else class_name(type(self.exception))
        return Failure(kind, self.outcome.error or "", self.exception)

    def is_last(self, error: BaseException | None) -> bool:
        """Whether the run has ended with this attempt or, while that goes on, would if it raised this."""
        if self.outcome:
            return self.is_final
        if error is None or self.context.is_last_attempt:
            return self.context.is_last_attempt
        cause = decisive(error, retry_on := self.definition.retry_on)
        return isinstance(cause, Fail) or not (isinstance(error, retry_on) or is_retryable(cause, retry_on))

    def end(self, outcome: Outcome, exception: BaseException | None) -> None:
        self.outcome = outcome
        self.exception = exception
        if outcome.ending in ("raised", "timed_out"):
            self.is_final = self.context.is_last_attempt or not outcome.retryable
        else:
            self.is_final = outcome.ending not in ("deferred", "unfit", "suspended")


Operation = TracedEnqueue | TracedAttempt


def _attributes(operation: str, job: str, queue: str | None) -> Attributes:
    """The destination is the job, as that is what an enqueue addresses. It may not even know the queue."""
    attributes: Attributes = {
        "messaging.system": "sched",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": job,
    }
    return attributes | {"messaging.sched.queue": queue} if queue else attributes
