"""An attempt calls a job once, and says how it ended. It knows no sockets and no processes."""

import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from inspect import iscoroutinefunction, isgeneratorfunction
from types import CoroutineType, FrameType
from typing import Any

from sched_jobs.attempt import Context, Fail, RetryAfter, current
from sched_jobs.define.functions import signature_of
from sched_jobs.define.job import Job
from sched_jobs.define.registry import HookView, registry
from sched_protocol.limits import ERROR_CHARACTERS, TRACEBACK_CHARACTERS
from sched_protocol.pool.messages import AttemptEvent, Outcome, Task
from sched_protocol.text import clip
from sched_protocol.values import UnsupportedValue, pack, unpack_call
from sched_worker.messages import Halt, reason_for


class Attempt:
    exception: BaseException | None = None
    """What the job raised, unless that was RetryAfter."""
    _halt: tuple[Halt, str | None] | None = None
    _cancel_task: Callable[[], object] | None = None

    def __init__(
        self,
        task: Task,
        job: Job[..., Any],
        emit: Callable[[AttemptEvent], None],
        clock: Callable[[], float] = time.time,
        hooks: HookView = registry.hooks,
    ) -> None:
        self.task = task
        self._job = job
        self._clock = clock
        self._hooks = hooks
        self.context = Context(task, emit)
        self.started_at = clock()

    def run(self) -> Outcome:
        """Call the job on this thread. An `async def` job gets an event loop for the length of the call."""
        try:
            result = copy_context().run(self._call)
        except BaseException as error:
            return self._outcome(error=error)
        return self._outcome(result)

    async def arun(self) -> Outcome:
        """Await an `async def` job. Give it an asyncio task of its own, and cancel that after `halt`."""
        current.set(self.context)
        try:
            args, kwargs = unpack_call(self.task.call)
            result = None
            with ExitStack() as stack:
                self._enter_hooks(stack)
                result = await self._wrapped(self._job.function(*args, **kwargs))
        except BaseException as error:
            return self._outcome(error=error)
        return self._outcome(result)

    def halt(self, ending: Halt, stack: str | None = None) -> None:
        """Ask the job to stop, from any thread. However it then ends, this is the ending."""
        self._halt = ending, stack
        self.context.cancelled.set()
        if self._cancel_task:
            with suppress(RuntimeError):  # Its loop has just closed.
                self._cancel_task()

    def _call(self) -> Any:
        current.set(self.context)
        args, kwargs = unpack_call(self.task.call)
        if not self._hooks("around_run"):
            return self._completed(self._job.function(*args, **kwargs))
        with ExitStack() as stack:
            self._enter_hooks(stack)
            return self._completed(self._job.function(*args, **kwargs))

    def _completed(self, result: Any) -> Any:
        if type(result) is not CoroutineType:
            return result
        import asyncio

        async def cancellable(work: Coroutine[Any, Any, Any]) -> Any:
            task = asyncio.current_task()
            assert task
            self._cancel_task = partial(task.get_loop().call_soon_threadsafe, task.cancel)
            if self._halt:
                task.cancel()
            return await self._wrapped(work)

        return asyncio.run(cancellable(result))

    def _wrapped(self, work: Awaitable[Any]) -> Awaitable[Any]:
        for wrap in self._hooks("around_async"):
            work = wrap(work)
        return work

    def _enter_hooks(self, stack: ExitStack) -> None:
        try:
            for hook in self._hooks("around_run"):
                manager = contextmanager(hook) if isgeneratorfunction(hook) else hook
                stack.enter_context(manager(self.context) if signature_of(hook).parameters else manager())
        except BaseException as error:
            # The outer hooks see it, but may not make a success of a job that was never called.
            stack.__exit__(type(error), error, error.__traceback__)
            raise

    def _outcome(self, result: Any = None, error: BaseException | None = None) -> Outcome:
        outcome = Outcome(self.task.run, self.task.attempt, "succeeded", self.started_at, self._clock())
        if self._halt:
            ending, outcome.traceback = self._halt
            outcome.ending = ending
            outcome.error = reason_for(ending, self.task)
        elif error is not None:
            self._record_error(outcome, error)
        elif result is not None:
            _attach(outcome, result)
        return outcome

    def _record_error(self, outcome: Outcome, error: BaseException) -> None:
        if isinstance(error, RetryAfter):
            outcome.ending = "deferred"
            outcome.retry_after = error.seconds
            outcome.error = _text(error)
            return
        self.exception = error
        outcome.ending = "raised"
        outcome.error, outcome.traceback = describe(error)
        outcome.retryable = isinstance(error, self._job.retry_on) or not isinstance(error, Exception)
        if isinstance(error, Fail):
            outcome.ending = "gave_up"
            outcome.error = _text(error)
            _attach(outcome, error.result)


def was_halted(outcome: Outcome) -> bool:
    return outcome.ending in ("cancelled", "timed_out")


def is_async(job: Job[..., Any]) -> bool:
    return job.spec.sharing == "async" or iscoroutinefunction(job.function)


def describe(error: BaseException) -> tuple[str, str]:
    """The error in a line, and its traceback from the first frame that is not ours."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    report = traceback.TracebackException(type(error), error, frames)
    kind = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
    headline = f"{kind}: {report}".removesuffix(": ")
    return clip(headline, ERROR_CHARACTERS), clip("".join(report.format()), TRACEBACK_CHARACTERS)


def describe_stack(frames: list[FrameType]) -> str:
    """Format where a job was stopped, given its frames with the outermost first."""
    ours = [index for index, frame in enumerate(frames) if frame.f_code.co_filename == __file__]
    theirs = frames[ours[-1] + 1 :] if ours else frames
    lines = traceback.StackSummary.extract((frame, frame.f_lineno) for frame in theirs).format()
    return clip("".join(["Stopped at (most recent call last):\n", *lines]), TRACEBACK_CHARACTERS)


def _text(error: BaseException) -> str:
    try:
        return clip(str(error), ERROR_CHARACTERS)
    except Exception:
        return type(error).__qualname__


def _attach(outcome: Outcome, result: Any) -> None:
    """A result that cannot be carried does not undo the work."""
    try:
        outcome.result = pack(result, "the result")
    except Exception as error:  # The value's own methods may raise anything.
        cause = str(error) if isinstance(error, UnsupportedValue) else f"cannot carry the result: {error!r}"
        outcome.error = clip(f"{outcome.error}; {cause}" if outcome.error else cause, ERROR_CHARACTERS)
