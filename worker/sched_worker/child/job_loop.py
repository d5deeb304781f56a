"""An event loop that knows what each attempt has set going beyond its task, which a cancel does not reach."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from sched_protocol.pool.messages import Outcome

from .attempt import was_halted

if TYPE_CHECKING:
    from .subprocesses import Children

_T = TypeVar("_T")
_Work: TypeAlias = Future[Any] | asyncio.Task[Any]

_unfinished: ContextVar[set[_Work]] = ContextVar("sched_unfinished")


class JobLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self.set_default_executor(_Threads(thread_name_prefix="asyncio"))

    async def contain(self, attempt: Awaitable[Outcome], children: "Children | None") -> Outcome:
        """A halted attempt ends only when all of it has. A part that goes on gets its worker killed."""
        unfinished: set[_Work] = set()
        _unfinished.set(unfinished)
        outcome = await attempt
        if was_halted(outcome):
            for work in unfinished.copy():
                # A second cancel would cut a task's clean-up short.
                if isinstance(work, asyncio.Task) and not work.cancelling():
                    work.cancel()
            await _kill(children)  # now, as a thread may be waiting for one of them
            if unfinished:
                while unfinished:
                    await _pause(0.01)
                await _kill(children)
        return outcome

    def create_task(self, coro: Any, **options: Any) -> "asyncio.Task[Any]":
        task = super().create_task(coro, **options)
        context = options.get("context")
        _note(task, _unfinished.get(None) if context is None else context.get(_unfinished))
        return task


class _Threads(ThreadPoolExecutor):
    def submit(self, function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future = super().submit(function, *args, **kwargs)
        _note(future, _unfinished.get(None))
        return future


async def _kill(children: "Children | None") -> None:
    if children:
        children.condemn()
        await _pause(0)  # for others that are halted at the same time to do likewise
        children.kill_condemned()


async def _pause(seconds: float) -> None:
    with suppress(asyncio.CancelledError):  # the cancel may come after the job saw its token
        await asyncio.sleep(seconds)


def _note(work: _Work, unfinished: set[_Work] | None) -> None:
    if unfinished is not None:
        unfinished.add(work)
        work.add_done_callback(unfinished.discard)
