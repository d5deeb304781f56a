"""A worker's event loop runs on the main thread, whenever that has no sync job to execute."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from sched_protocol.pool.messages import Outcome
from sched_worker.system.patching import wrap

from .attempt import Attempt
from .connection import PoolConnection

if TYPE_CHECKING:
    from .subprocesses import Subprocesses

_T = TypeVar("_T")
_Work: TypeAlias = Future[Any] | asyncio.Task[Any]

_unfinished: ContextVar[set[_Work]] = ContextVar("sched_unfinished")


def _create_task(original: Callable[..., Any], coro: Any, **options: Any) -> Any:
    task = original(coro, **options)
    context = options.get("context")
    _track(task, _unfinished.get(None) if context is None else context.get(_unfinished))
    return task


def _run_in_executor(original: Callable[..., Any], executor: Any, func: Any, *args: Any) -> Any:
    """A call in a thread goes on when its asyncio future is cancelled, so another future stands for it."""
    if executor is not None or (unfinished := _unfinished.get(None)) is None:
        return original(executor, func, *args)
    call: Future[None] = Future()

    def tracked() -> Any:
        if not call.set_running_or_notify_cancel():
            return None
        try:
            return func(*args)
        finally:
            call.set_result(None)

    future = original(None, tracked)
    future.add_done_callback(lambda _: call.cancel())
    _track(call, unfinished)
    return future


async def _end_parts(unfinished: set[_Work], subprocesses: "Subprocesses | None") -> None:
    for work in unfinished.copy():
        # A second cancel would cut a task's clean-up short.
        if isinstance(work, asyncio.Task) and not work.cancelling():
            work.cancel()
    await _kill(subprocesses)  # A thread may be waiting for one of them.
    if unfinished:
        while unfinished:
            await _pause(0.01)
        await _kill(subprocesses)


async def _kill(subprocesses: "Subprocesses | None") -> None:
    if subprocesses:
        subprocesses.mark_for_kill()
        await _pause(0)  # Others that are halted at the same time can then do likewise.
        subprocesses.kill_all_marked()


async def _pause(seconds: float) -> None:
    with suppress(asyncio.CancelledError):  # The cancel may come after the job saw its token.
        await asyncio.sleep(seconds)


def _track(work: _Work, unfinished: set[_Work] | None) -> None:
    if unfinished is not None:
        unfinished.add(work)
        work.add_done_callback(unfinished.discard)


class AsyncRunner:
    """It drives the loop, and tracks each attempt's unfinished tasks and calls in threads."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        wrap(loop, "create_task", _create_task)  # Its task factory and executor are the application's.
        wrap(loop, "run_in_executor", _run_in_executor)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_done: Callable[[], bool] | None = None
        """What the worker is running the loop for. A sync job may run it for ends of its own."""
        self._thread = threading.get_ident()

    def start(self, work: Coroutine[Any, Any, _T]) -> "asyncio.Task[_T]":
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def complete(self, work: Coroutine[Any, Any, _T]) -> _T:
        """A job's thread may call this too, as the main thread then runs the loop."""
        if threading.get_ident() != self._thread:
            return asyncio.run_coroutine_threadsafe(work, self.loop).result()
        task = self.start(work)
        task.add_done_callback(lambda _: self._stop_if_done())
        self.run_until(task.done)
        return task.result()

    def arun(
        self, attempt: Attempt, subprocesses: "Subprocesses | None" = None
    ) -> Coroutine[Any, Any, Outcome]:
        """Tracers hear of its end only after its last part's. Else a kill for that would be a second end."""
        return attempt.traced(self.execute(attempt, attempt.arun_untraced(), subprocesses))

    async def execute(
        self, attempt: Attempt, work: Awaitable[_T], subprocesses: "Subprocesses | None" = None
    ) -> _T:
        """A halted attempt ends only when all of it has. A part that goes on gets its worker killed."""
        unfinished: set[_Work] = set()
        _unfinished.set(unfinished)
        try:
            return await work
        finally:
            if attempt.is_halted:
                await _end_parts(unfinished, subprocesses)

    def listen(self, connection: PoolConnection) -> None:
        def notice_message() -> None:
            connection.has_message()  # Only this makes the descriptor unreadable again.
            self._stop_if_done()

        self.loop.add_reader(connection.fileno(), notice_message)

    def run_until(self, condition: Callable[[], bool]) -> None:
        self._is_done = condition
        try:
            while not condition():
                with suppress(SystemExit, KeyboardInterrupt):  # asyncio lets these out of a job's subtask.
                    self.loop.run_forever()
        finally:
            self._is_done = None

    def _stop_if_done(self) -> None:
        if self._is_done and self._is_done():
            self.loop.stop()
