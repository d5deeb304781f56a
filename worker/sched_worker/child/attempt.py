"""An attempt calls a job once, and says how it ended. It knows no sockets and no processes."""

import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from inspect import iscoroutinefunction, isgeneratorfunction
from types import CoroutineType, FrameType
from typing import TYPE_CHECKING, Any

from sched_jobs.attempt import Context, Fail, RetryAfter, current
from sched_jobs.define.job import Job
from sched_jobs.define.registry import Hook, HookView, registry
from sched_jobs.durable import Cancelled, WorkflowError
from sched_jobs.endings import class_name, class_names, decisive, is_clean_exit, is_retryable
from sched_jobs.tracing.operations import TracedAttempt
from sched_jobs.tracing.tracers import trace_attempt, tracers
from sched_jobs.values.hints import signature_of
from sched_protocol.errors import InvalidArguments
from sched_protocol.limits import ERROR_CHARACTERS, TRACEBACK_CHARACTERS
from sched_protocol.pool.messages import AttemptEvent, Outcome, Task
from sched_protocol.text import clip
from sched_protocol.values import UnsupportedValue, pack
from sched_protocol.wire import encode
from sched_worker.messages import Halt, reason_for

from .not_run import why_not_run
from .repeated_logs import mute_repeated_logs

if TYPE_CHECKING:
    import asyncio

    from sched_jobs.workflows.replay import Replay

_CALLERS = (__name__, "sched_jobs.workflows.replay")
"""These modules call a job's function."""

Complete = Callable[["Attempt", Coroutine[Any, Any, Any]], Any]
"""It runs a coroutine of the attempt's to its end, for a caller that is not async."""


def _on_own_loop(_: "Attempt", work: Coroutine[Any, Any, Any]) -> Any:
    import asyncio

    return asyncio.run(work)


class Attempt:
    exception: BaseException | None = None
    """What the job raised, unless that was RetryAfter."""
    result_error: Exception | None = None
    """Why its result could not be carried."""
    _halt: tuple[Halt, str | None] | None = None
    _async_task: "asyncio.Task[Any] | None" = None
    _has_arguments = False
    _trace_headers: dict[str, str] | None = None
    _replay: "Replay | None" = None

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

    @property
    def is_workflow(self) -> bool:
        return self._job.spec.is_workflow

    @property
    def is_halted(self) -> bool:
        return self._halt is not None

    def run(self, complete: Complete = _on_own_loop) -> Outcome:
        """Call the job on this thread. An awaitable, as from a decorated `async def`, goes to `complete`."""
        return copy_context().run(self._run_traced, complete) if tracers else self._run(complete)

    def arun(self) -> Coroutine[Any, Any, Outcome]:
        """Await an `async def` job. Give it an asyncio task of its own, which `halt` cancels."""
        return self.traced(self.arun_untraced())

    async def arun_untraced(self) -> Outcome:
        try:
            self._enter()
            result = None
            with ExitStack() as stack:
                self._enter_hooks(stack)
                result = await self._await(self._job.function(*self.context.args, **self.context.kwargs))
        except BaseException as error:
            return self._outcome(error=error)
        return self._outcome(result)

    def traced(self, work: Coroutine[Any, Any, Outcome]) -> Coroutine[Any, Any, Outcome]:
        """Show the tracers this work, which awaits `arun_untraced`, as the attempt."""
        return self._await_traced(work) if tracers else work

    def halt(self, ending: Halt, stack: str | None = None) -> None:
        """Ask the job to stop, from any thread. However it then ends, this is the ending."""
        self._halt = ending, stack
        self.context.cancelled.set()
        if task := self._async_task:
            with suppress(RuntimeError):  # Its loop has just closed.
                task.get_loop().call_soon_threadsafe(task.cancel)

    def awaiting_frames(self) -> list[FrameType]:
        """The stack of its asyncio task if that is suspended, and otherwise no frames."""
        link: Any = self._async_task and self._async_task.get_coro()
        frames = []
        while frame := getattr(link, "cr_frame", None):
            if link.cr_running:
                return []
            frames.append(frame)
            link = link.cr_await
        return frames

    def _run_traced(self, complete: Complete) -> Outcome:
        with trace_attempt(traced := self._as_traced()):
            self._trace_headers = traced.headers or None
            traced.end(outcome := self._run(complete), self.exception)
        return outcome

    async def _await_traced(self, work: Awaitable[Outcome]) -> Outcome:
        with trace_attempt(traced := self._as_traced()):
            traced.end(outcome := await work, self.exception)
        return outcome

    def _as_traced(self) -> TracedAttempt:
        return TracedAttempt(self.task, self._job, self.context, self.started_at)

    def _run(self, complete: Complete) -> Outcome:
        try:
            result = copy_context().run(self._call, complete)
        except BaseException as error:
            return self._outcome(error=error)
        return self._outcome(result)

    def _enter(self) -> None:
        current.set(context := self.context)
        args, context.kwargs = self._job.typed_signature.unpack_call(self.task.call)
        context.args = tuple(args)
        self._has_arguments = True
        if self.task.log and not self._job.spec.is_workflow:
            raise WorkflowError("It began as a @workflow. As a @job it would run all of its steps again.")

    def _call(self, complete: Complete) -> Any:
        self._enter()
        if not self._hooks("around_run"):
            return self._call_job(complete)
        with ExitStack() as stack:
            self._enter_hooks(stack)
            return self._call_job(complete)

    def _call_job(self, complete: Complete) -> Any:
        """A clean exit ends here, so that no hook takes it for an error."""
        try:
            if self._job.spec.is_workflow:
                return self._call_workflow()
            result = self._job.function(*self.context.args, **self.context.kwargs)
        except BaseException as error:
            if is_clean_exit(error):
                return None
            raise
        if type(result) in _USUAL_RESULTS or not hasattr(type(result), "__await__"):
            return result
        result, failure = complete(self, _caught(self._await(result)))
        if failure is not None:
            raise failure
        return result

    def _call_workflow(self) -> Any:
        from sched_jobs.workflows.plain_call import call_plainly
        from sched_jobs.workflows.replay import Replay

        function = partial(self._job.function, *self.context.args, **self.context.kwargs)
        if not self.task.run:  # It is `sched call`, which has no supervisor.
            return call_plainly(function)
        mute_repeated_logs()
        self._replay = Replay(self.task.log)
        return self._replay.run(function)

    async def _await(self, work: Awaitable[Any]) -> Any:
        import asyncio

        self._async_task = task = asyncio.current_task()
        if self._halt and task:
            task.cancel()
        work = _to_the_end(work)
        for wrap in self._hooks("around_async"):
            work = wrap(work)
        return await work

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
        elif cause := why_not_run(self._job.function, self.context, result):
            self._record_error(outcome, Fail(cause))
        elif result is not None:
            self.result_error = _attach(outcome, result, self._job.typed_signature.pack_result)
        if self._replay and not self._halt:
            commands = self._replay.commands(error)
            commands.notes.headers = self._trace_headers
            outcome.commands = encode(commands)
            if commands.wait:
                outcome.ending = "suspended"
        return outcome

    def _record_error(self, outcome: Outcome, error: BaseException) -> None:
        cause = decisive(error, self._job.retry_on)
        if isinstance(cause, RetryAfter):
            outcome.ending = "deferred"
            outcome.retry_after = cause.seconds
            outcome.error = _text(cause)
            return
        if isinstance(cause, Cancelled):
            outcome.ending = "cancelled"
            outcome.error = _text(cause)
            return
        self.exception = cause if isinstance(cause, Fail) else error
        if isinstance(error, InvalidArguments) and not self._has_arguments:
            outcome.ending = "unfit"
            outcome.error = _text(error)
            return
        outcome.ending = "raised"
        outcome.error, outcome.traceback = describe(error, cause)
        outcome.retryable = isinstance(error, self._job.retry_on) or is_retryable(cause, self._job.retry_on)
        outcome.retryable &= not isinstance(cause, WorkflowError)
        outcome.error_types = class_names(cause)
        if isinstance(cause, Fail):
            outcome.ending = "gave_up"
            outcome.error = _text(cause)
            _attach(outcome, cause.result, lambda result: pack(result, "the result"))


_USUAL_RESULTS = frozenset({type(None), bool, int, float, str, list, dict})


async def _to_the_end(work: Awaitable[Any]) -> Any:
    try:
        result = await work
        while type(result) is CoroutineType:  # An async decorator has returned its call unawaited.
            result = await result
    except BaseException as error:
        if is_clean_exit(error):
            return None
        raise
    return result


async def _caught(work: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """A SystemExit that left its task would stop the event loop."""
    try:
        return await work, None
    except BaseException as error:
        return None, error


def call_hook(hook: Hook, complete: Callable[[Coroutine[Any, Any, Any]], object]) -> str | None:
    """Call a boot or shutdown hook. Returns what went wrong, if anything did."""
    try:
        if isinstance(result := hook(), CoroutineType):
            complete(result)
    except BaseException as error:
        headline, trace = describe(error)
        name = f"{hook.__module__}.{getattr(hook, '__qualname__', hook)}"
        return f"the hook {name} failed: {headline}\n{trace}".rstrip()
    return None


def is_async(job: Job[..., Any]) -> bool:
    return job.spec.sharing == "async" or iscoroutinefunction(job.function)


def describe(error: BaseException, cause: BaseException | None = None) -> tuple[str, str]:
    """The error in a line, and its traceback from the first frame that is not ours.

    For a group, the line is that of the member that is the `cause`.
    """
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in _CALLERS:
        frames = frames.tb_next
    report = traceback.TracebackException(type(error), error, frames)
    cause = error if cause is None else cause
    text = report if cause is error else _text(cause)
    headline = f"{class_name(type(cause))}: {text}".removesuffix(": ")
    if isinstance(error, BaseExceptionGroup) and len(error.exceptions) > 1:
        headline += f", in the group {report}"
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


def _attach(outcome: Outcome, result: Any, pack_result: Callable[[Any], bytes]) -> Exception | None:
    """A result that cannot be carried does not undo the work. Returns the error that says why not."""
    try:
        outcome.result = pack_result(result)
    except Exception as error:  # The value's own methods may raise anything.
        cause = str(error) if isinstance(error, UnsupportedValue) else f"cannot carry the result: {error!r}"
        outcome.error = clip(f"{outcome.error}; {cause}" if outcome.error else cause, ERROR_CHARACTERS)
        return error
    return None
