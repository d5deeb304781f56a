"""A workflow that is called as a plain function runs each step there and then. No time passes in it."""

import time
from collections.abc import Callable, Sequence
from contextvars import copy_context
from datetime import datetime
from functools import partial
from types import CoroutineType
from typing import Any

from sched_jobs import checks
from sched_jobs.attempt import Fail
from sched_jobs.durable import T, current_workflow, outside_workflow
from sched_jobs.endings import class_name, class_names
from sched_jobs.values.signature import TypedSignature
from sched_protocol.durations import Duration
from sched_protocol.jobs import JobSpec
from sched_protocol.records import AttemptInfo, RunStatus
from sched_protocol.requests import Enqueue, Send
from sched_protocol.text import quoted
from sched_protocol.values import pack, unpack
from sched_protocol.workflows import RunEnded

from .step import Step, has_result, status_of, target_of
from .waits import sleep_times


def call_plainly(function: Callable[[], T]) -> T:
    token = current_workflow.set(PlainCall())
    try:
        return function()
    finally:
        current_workflow.reset(token)


class PlainCall:
    is_repeating = False

    def __init__(self) -> None:
        self._ends: list[RunEnded] = []

    def start(
        self, request: Enqueue, after: Sequence[int], signature: TypedSignature, spec: JobSpec | None
    ) -> list[Any]:
        if spec is None:
            raise RuntimeError(
                f"A workflow that is called as a plain function needs the code of {request.job}."
            )
        steps = []
        for call in request.calls:
            end = _execute(spec, signature, call)
            steps.append(Step[Any](self, ~len(self._ends), signature, call, len(self._ends), len(self._ends)))
            self._ends.append(end)
        return steps

    def success_of(self, run: int) -> RunEnded | None:
        return end if has_result(end := self._ends[~run]) else None

    def id_of(self, step: Step[Any]) -> int:
        return 0

    def wait(self, run: Any, timeout: Duration | None) -> RunStatus:
        if (target := target_of(run)) < 0:
            return status_of(self._ends[~target], run)
        status: RunStatus = outside_workflow(partial(run.wait, timeout))
        return status

    def first(self, runs: Sequence[T], timeout: Duration | None) -> T:
        return min(runs, key=lambda run: self.wait(run, timeout).finished_at or datetime.max)

    def sleep(self, length: Duration | datetime) -> None:
        sleep_times(length)

    def receive(self, name: str, timeout: Duration | None) -> Any:
        cause = f"The message {quoted(checks.name(name, 'name'))} cannot reach a workflow in a plain call."
        raise RuntimeError(f"{cause} Enqueue it.") if timeout is None else TimeoutError(cause)

    def record(self, function: Callable[[], T], key: str | None = None) -> T:
        return outside_workflow(function)

    def send(self, run: Any, message: Send) -> None:
        if target_of(run) > 0:  # Its own steps have finished.
            outside_workflow(partial(run.send, message.name, unpack(message.value)))

    def cancel(self, run: Any) -> bool:
        return target_of(run) > 0 and outside_workflow(run.cancel)


def _execute(spec: JobSpec, signature: TypedSignature, call: bytes) -> RunEnded:
    assert signature.function
    args, kwargs = signature.unpack_call(call)
    function = partial(signature.function, *args, **kwargs)
    end = RunEnded(0, spec.name, spec.queue, spec.priority, "succeeded", 1, now := time.time(), now, None)
    try:
        result = (
            call_plainly(function) if spec.is_workflow else outside_workflow(partial(_complete, function))
        )
    except Exception as error:
        from traceback import format_exc

        end.state = "failed"
        end.error = str(error) if isinstance(error, Fail) else f"{class_name(type(error))}: {error}"
        end.result = pack(error.result, "the result") if isinstance(error, Fail) else None
        end.last_failure = AttemptInfo(
            1, None, "raised", None, None, end.error, format_exc(), class_names(error)
        )
    else:
        end.result = signature.pack_result(result)
    end.finished_at = time.time()
    return end


def _complete(function: Callable[[], Any]) -> Any:
    if not isinstance(result := function(), CoroutineType):
        return result
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:  # The caller's thread may have an event loop.
        return thread.submit(copy_context().run, asyncio.run, result).result()
