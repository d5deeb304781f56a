"""A worker's event loop runs on the main thread, whenever that has no sync job to execute."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from sched_protocol.pool.messages import Outcome

from .attempt import Attempt, was_halted
from .connection import PoolConnection

if TYPE_CHECKING:
    from .subprocesses import Subprocesses

_T = TypeVar("_T")
_Work: TypeAlias = Future[Any] | asyncio.Task[Any]

_unfinished: ContextVar[set[_Work]] = ContextVar("sched_unfinished")


class _JobLoop(asyncio.SelectorEventLoop):
    """This event loop tracks the tasks and the calls in threads that each attempt has left unfinished."""

    def __init__(self) -> None:
        super().__init__()
        self.set_default_executor(_Threads(thread_name_prefix="asyncio"))

    def create_task(self, coro: Any, **options: Any) -> "asyncio.Task[Any]":
        task = super().create_task(coro, **options)
        context = options.get("context")
        _track(task, _unfinished.get(None) if context is None else context.get(_unfinished))
        return task


class _Threads(ThreadPoolExecutor):
    def submit(self, function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future = super().submit(function, *args, **kwargs)
        _track(future, _unfinished.get(None))
        return future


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
    def __init__(self, connection: PoolConnection) -> None:
        self._connection = connection
        self._loop = _JobLoop()
        self._loop.add_reader(connection.fileno(), self._notice_message)
        self._tasks: dict[int, asyncio.Task[Any]] = {}

    def start(self, run: int, work: Coroutine[Any, Any, None], on_end: Callable[[bool], None]) -> None:
        """`on_end` is given whether the task was cancelled."""
        task = self._tasks[run] = self._loop.create_task(work)
        task.add_done_callback(partial(self._end, run, on_end))

    def complete(self, work: Coroutine[Any, Any, _T], run: int = 0) -> _T:
        task = self._tasks[run] = self._loop.create_task(work)
        task.add_done_callback(lambda _: self._loop.stop())
        self._run_until(task.done)
        return self._tasks.pop(run).result()  # type: ignore[no-any-return]

    async def execute(self, attempt: Attempt, subprocesses: "Subprocesses | None" = None) -> Outcome:
        """A halted attempt ends only when all of it has. A part that goes on gets its worker killed."""
        unfinished: set[_Work] = set()
        _unfinished.set(unfinished)
        outcome = await attempt.arun()
        if was_halted(outcome):
            for work in unfinished.copy():
                # A second cancel would cut a task's clean-up short.
                if isinstance(work, asyncio.Task) and not work.cancelling():
                    work.cancel()
            await _kill(subprocesses)  # A thread may be waiting for one of them.
            if unfinished:
                while unfinished:
                    await _pause(0.01)
                await _kill(subprocesses)
        return outcome

    def await_message(self) -> None:
        self._run_until(self._connection.has_message)

    def cancel(self, run: int) -> None:
        """Any thread may call this. The task has begun by the time that it takes effect, so it can report."""
        if task := self._tasks.get(run):
            self._loop.call_soon_threadsafe(task.cancel)

    def frames(self, run: int) -> list[FrameType]:
        """The stack of the run's task if that is suspended, and no frames if it is executing."""
        task = self._tasks.get(run)
        link: Any = task.get_coro() if task else None
        frames = []
        while frame := getattr(link, "cr_frame", None):
            if link.cr_running:
                return []
            frames.append(frame)
            link = link.cr_await
        return frames

    def _end(self, run: int, on_end: Callable[[bool], None], task: asyncio.Task[None]) -> None:
        if self._tasks.get(run) is task:
            del self._tasks[run]
        on_end(task.cancelled())

    def _notice_message(self) -> None:
        if self._connection.has_message():
            self._loop.stop()

    def _run_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            with suppress(SystemExit, KeyboardInterrupt):  # asyncio lets these out of a job's subtask.
                self._loop.run_forever()
