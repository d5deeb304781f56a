"""A worker's event loop. It turns on the main thread, whenever that has no sync job to execute."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any, TypeVar

from .connection import Uplink
from .job_loop import JobLoop

_T = TypeVar("_T")


class AsyncHost:
    def __init__(self, uplink: Uplink) -> None:
        self._uplink = uplink
        self.loop = JobLoop()
        self.loop.add_reader(uplink.fileno(), self._notice_message)
        self._tasks: dict[int, asyncio.Task[Any]] = {}

    def start(self, run: int, work: Coroutine[Any, Any, None], on_end: Callable[[bool], None]) -> None:
        """`on_end` is told whether the task was cancelled."""
        task = self._tasks[run] = self.loop.create_task(work)
        task.add_done_callback(partial(self._end, run, on_end))

    def complete(self, work: Coroutine[Any, Any, _T], run: int = 0) -> _T:
        task = self._tasks[run] = self.loop.create_task(work)
        task.add_done_callback(lambda _: self.loop.stop())
        self._turn_until(task.done)
        return self._tasks.pop(run).result()  # type: ignore[no-any-return]

    def await_message(self) -> None:
        self._turn_until(self._uplink.has_message)

    def cancel(self, run: int) -> None:
        """From any thread. The task has begun by the time that this takes effect, so it can report."""
        if task := self._tasks.get(run):
            self.loop.call_soon_threadsafe(task.cancel)

    def frames(self, run: int) -> list[FrameType]:
        """Of a task that is suspended; none if it is the one executing."""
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
        if self._uplink.has_message():
            self.loop.stop()

    def _turn_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            with suppress(SystemExit, KeyboardInterrupt):  # asyncio lets these out of a job's subtask
                self.loop.run_forever()
