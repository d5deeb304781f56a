"""An operation is written once, as a generator of requests. Its object makes it blocking or awaitable."""

from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from contextlib import suppress
from functools import wraps
from math import inf
from time import monotonic, time
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar, overload

from sched_jobs.transport import Transport
from sched_protocol.durations import Duration, seconds
from sched_protocol.requests import LONG_POLL_SECONDS, Request

P = ParamSpec("P")
T = TypeVar("T")

Steps: TypeAlias = Generator[Request[Any], Any, T]
"""It yields requests, is sent their answers, and returns its value."""
Stream: TypeAlias = Generator[Request[Any] | list[T], Any, None]
"""It yields requests likewise, and between them lists of items for the caller."""


def send(request: Request[T]) -> Steps[T]:
    answer: T = yield request
    return answer


def perform(transport: Transport, steps: Steps[T]) -> T:
    answer = None
    try:
        while True:
            answer = transport.request(steps.send(answer))
    except StopIteration as end:
        value: T = end.value
        return value


async def aperform(transport: Transport, steps: Steps[T]) -> T:
    answer = None
    try:
        while True:
            answer = await transport.arequest(steps.send(answer))
    except StopIteration as end:
        value: T = end.value
        return value


class Connected:
    __slots__ = ("_via",)
    _via: Transport

    def _transport(self) -> Transport:
        return self._via

    def _now(self) -> float:
        now: float = getattr(self._transport(), "time", time)()
        return now

    def _polls(self, timeout: Duration | None) -> Iterator[float]:
        """How long each poll may wait until the timeout is over. There is at least one."""
        transport = self._transport()
        now = getattr(transport, "monotonic", monotonic)
        left = inf if timeout is None else seconds(timeout, "timeout")
        deadline = now() + left
        longest = getattr(transport, "longest_poll", LONG_POLL_SECONDS)
        yield min(left, longest)
        while (left := deadline - now()) > 1e-6:
            yield min(left, longest)


class Blocking(Connected):
    __slots__ = ()

    def _perform(self, steps: Steps[T]) -> T:
        return perform(self._transport(), steps)

    def _follow(self, steps: Stream[T]) -> Iterator[T]:
        transport = self._transport()
        answer = None
        with suppress(StopIteration):
            while True:
                if isinstance(step := steps.send(answer), list):
                    yield from step
                else:
                    answer = transport.request(step)


class Awaiting(Connected):
    __slots__ = ()

    async def _perform(self, steps: Steps[T]) -> T:
        return await aperform(self._transport(), steps)

    async def _follow(self, steps: Stream[T]) -> AsyncIterator[T]:
        transport = self._transport()
        answer = None
        with suppress(StopIteration):
            while True:
                if isinstance(step := steps.send(answer), list):
                    for item in step:
                        yield item
                else:
                    answer = await transport.arequest(step)


class operation(Generic[P, T]):
    """An operation is a method that returns a value if its object is Blocking, or else a coroutine."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        self._method = wraps(steps)(lambda this, /, *a, **k: this._perform(steps(this, *a, **k)))

    @overload
    def __get__(self, this: None, owner: type) -> Callable[..., Any]: ...
    @overload
    def __get__(self, this: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, this: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, this: object, owner: type) -> Any:
        return self._method if this is None else MethodType(self._method, this)


class stream(Generic[P, T]):
    """A stream is a method that gives an iterator if its object is Blocking, or else an async one."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Stream[T]]) -> None:
        self._method = wraps(steps)(lambda this, /, *a, **k: this._follow(steps(this, *a, **k)))

    @overload
    def __get__(self, this: None, owner: type) -> Callable[..., Any]: ...
    @overload
    def __get__(self, this: Blocking, owner: type) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, this: Awaiting, owner: type) -> Callable[P, AsyncIterator[T]]: ...
    def __get__(self, this: object, owner: type) -> Any:
        return self._method if this is None else MethodType(self._method, this)
