"""An event loop that knows what each attempt has set going beyond its task, which a cancel does not reach."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from sched_protocol.pools import Outcome

from .sweep import kill_descendants

_T = TypeVar("_T")

_calls: ContextVar[set[Future[Any]]] = ContextVar("sched_calls")
_children: ContextVar[list[asyncio.SubprocessTransport]] = ContextVar("sched_children")


class JobLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self.set_default_executor(_Threads(thread_name_prefix="asyncio"))

    async def contain(self, attempt: Awaitable[Outcome]) -> Outcome:
        """A halted attempt ends only when all of it has. A thread that goes on gets its worker killed."""
        calls: set[Future[Any]] = set()
        children: list[asyncio.SubprocessTransport] = []
        _calls.set(calls)
        _children.set(children)
        outcome = await attempt
        if outcome.ending in ("cancelled", "timed_out"):
            for child in _living(children):
                kill_descendants(child.get_pid())
                child.close()
            while calls:
                with suppress(asyncio.CancelledError):  # the cancel may come after the job saw its token
                    await asyncio.sleep(0.01)
        return outcome

    async def subprocess_exec(self, *args: Any, **kwargs: Any) -> Any:
        return _note(await super().subprocess_exec(*args, **kwargs))

    async def subprocess_shell(self, *args: Any, **kwargs: Any) -> Any:
        return _note(await super().subprocess_shell(*args, **kwargs))


class _Threads(ThreadPoolExecutor):
    def submit(self, function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future, calls = super().submit(function, *args, **kwargs), _calls.get(set())
        calls.add(future)
        future.add_done_callback(calls.discard)
        return future


def _note(started: tuple[asyncio.SubprocessTransport, Any]) -> Any:
    children = _children.get([])
    children[:] = [*_living(children), started[0]]
    return started


def _living(children: list[asyncio.SubprocessTransport]) -> list[asyncio.SubprocessTransport]:
    return [child for child in children if child.get_returncode() is None]
