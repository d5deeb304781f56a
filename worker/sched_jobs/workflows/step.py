"""A workflow holds this handle on each of its steps. It is answered from the log, and sends no request."""

from collections.abc import Iterable
from typing import Any, Protocol

from sched_jobs import transport
from sched_jobs.client.run import Handle, R_co, Run, id_in_workflow, read_run
from sched_jobs.durable import current_workflow
from sched_jobs.values.signature import TypedSignature
from sched_protocol.durations import Duration
from sched_protocol.records import RunStatus, to_datetime
from sched_protocol.text import quoted
from sched_protocol.values import NO_ARGUMENTS
from sched_protocol.workflows import RunEnded


class StepOwner(Protocol):
    def success_of(self, run: int) -> RunEnded | None:
        """It waits for the run, and gives its end only if that has a result to return."""

    def id_of(self, step: "Step[Any]") -> int: ...


class Step(Run[R_co]):
    __slots__ = ("_owner", "call", "number", "order", "target")
    _is_step = True

    def __init__(
        self, owner: StepOwner, target: int, signature: TypedSignature, call: bytes, number: int, order: int
    ) -> None:
        """The `number` is that of its call in the log, and `order` counts the calls of this replay."""
        self._owner = owner
        self._run = self.target = target
        self._signature = signature
        self._is_own = True
        self.call = call
        self.number = number
        self.order = order

    @property
    def id(self) -> int:
        return self._owner.id_of(self)

    @property
    def ref(self) -> str:
        return str(self.id)

    def result(self, timeout: Duration | None = None) -> R_co:
        """Every replay passes here for each step so far, so a success is spared the making of its status."""
        if timeout is None and (end := self._owner.success_of(self.target)):
            result: R_co = self._unpack(end.result, end.run, end.job)
            return result
        return super().result(timeout)

    def _perform(self, steps: Any) -> Any:
        """Waits and cancels go to the workflow, and end before their first request."""
        try:
            request = next(steps)
        except StopIteration as end:
            return end.value
        raise RuntimeError(
            f"A step's {type(request).__name__} request would be answered differently at each replay."
            " Use wait() or result(), or pass its id to a step."
        )

    def _transport(self) -> transport.Transport:
        if current_workflow.get():
            raise RuntimeError("A step's output would differ between replays: pass its id to a step.")
        return transport.default()

    __eq__ = object.__eq__  # It is written in C, which keeps `remove()` quick on a long list of steps.

    def __hash__(self) -> int:
        """A set of steps then has the same order at each replay."""
        return self.order

    def __repr__(self) -> str:
        return f"<Step {self.order + 1}>"


def target_of(run: object) -> int:
    if not isinstance(run, Handle):
        raise TypeError(f"a workflow waits for the handle that enqueue() gave, not for {quoted(run)}")
    return id_in_workflow(read_run(run))


def targets_of(runs: Iterable[object]) -> list[int]:
    """A loop over `first()` passes all the parts that are left each time, so a step costs no call here."""
    return [run.target if type(run) is Step else target_of(run) for run in runs]


def status_of(end: RunEnded, run: object) -> RunStatus:
    """It has only what the log keeps, which is the same at each replay."""
    return RunStatus(
        id=end.run,
        job=end.job,
        queue=end.queue,
        priority=end.priority,
        state=end.state,
        attempts=end.attempts,
        error=end.error,
        reason=end.reason,
        worker=None,
        enqueued_at=to_datetime(end.enqueued_at),
        due_at=to_datetime(end.enqueued_at),
        started_at=to_datetime(end.started_at),
        finished_at=to_datetime(end.finished_at),
        schedule=None,
        scheduled_for=None,
        slots=1,
        last_slot=None,
        progress=None,
        history=[end.last_failure] if end.last_failure else [],
        waiting_for=[],
        packed_call=run.call if isinstance(run, Step) else NO_ARGUMENTS,
        packed_result=end.result,
    )


def has_result(end: RunEnded) -> bool:
    return end.state == "succeeded" and (end.result is not None or not end.error)
