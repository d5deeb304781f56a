"""All that the `sched` command does, by job name and without the job's code."""

import os
from collections.abc import Iterable
from copy import copy
from typing import Any, Self, Unpack

from sched_jobs import transport
from sched_jobs.transport import Transport
from sched_protocol.durations import Duration
from sched_protocol.records import RUNS_CHANNEL
from sched_protocol.requests import Answer, Request
from sched_protocol.text import quoted

from .calls import Arguments, Callee
from .enqueue import USUAL_TERMS, RunOptions
from .events import AsyncSubscription, Subscription
from .operations import Operations
from .run import AsyncRun, Run, RunLike, id_of
from .sync_async import Awaiting, Blocking


class _Client(Operations):
    def __init__(
        self, address: str | os.PathLike[str] | Transport | None = None, *, timeout: Duration | None = None
    ) -> None:
        """With no address, it goes where `enqueue()` goes. `timeout` bounds the wait for a supervisor."""
        self._timeout = None if timeout is None else transport.patience(timeout, "timeout")
        self._terms = USUAL_TERMS
        if isinstance(address, str | os.PathLike):
            address = transport.to(os.fspath(address), self._timeout)
        elif not (address is None or isinstance(address, Transport)):
            raise TypeError(f"address must be text, a path or a transport, not {quoted(address)}")
        self._fixed = address

    def using(self, **options: Unpack[RunOptions]) -> Self:
        """A client like this one, whose runs are enqueued with these options."""
        client = copy(self)
        client._terms = self._terms.changed(options)
        return client

    def _transport(self) -> Transport:
        return transport.default(self._timeout) if self._fixed is None else self._fixed


class Client(_Client, Blocking):
    """It can be shared by threads, survives a fork and needs no closing."""

    def request(self, request: Request[Answer]) -> Answer:
        """Send one message of `sched_protocol.requests`."""
        return self._transport().request(request)

    def enqueue(self, job: str, /, *args: Any, **kwargs: Any) -> Run[Any]:
        return self._terms.send(self._transport(), job, Callee(job).one(args, kwargs))[0]

    def enqueue_many(self, job: str, calls: Iterable[Arguments]) -> list[Run[Any]]:
        """Enqueue all of the runs or none. Each item is a tuple of arguments, or a dict of keywords."""
        return self._terms.send(self._transport(), job, Callee(job).many(calls))

    def get(self, run_id: RunLike) -> Run[Any]:
        """A handle. Its methods raise UnknownRun if the run is not in the history."""
        return Run(id_of(run_id), self._transport())

    def events(
        self, channel: str = RUNS_CHANNEL, *, names: str | Iterable[str] = (), timeout: Duration | None = None
    ) -> Subscription:
        """Subscribe now. With a `timeout`, iteration ends when no event comes for that long."""
        return Subscription(self._transport(), channel, names, timeout).open()


class AsyncClient(_Client, Awaiting):
    """A Client whose methods are awaited. It is tied to no event loop."""

    async def request(self, request: Request[Answer]) -> Answer:
        return await self._transport().arequest(request)

    async def enqueue(self, job: str, /, *args: Any, **kwargs: Any) -> AsyncRun[Any]:
        return (await self._terms.asend(self._transport(), job, Callee(job).one(args, kwargs)))[0]

    async def enqueue_many(self, job: str, calls: Iterable[Arguments]) -> list[AsyncRun[Any]]:
        return await self._terms.asend(self._transport(), job, Callee(job).many(calls))

    def get(self, run_id: RunLike) -> AsyncRun[Any]:
        return AsyncRun(id_of(run_id), self._transport())

    def events(
        self, channel: str = RUNS_CHANNEL, *, names: str | Iterable[str] = (), timeout: Duration | None = None
    ) -> AsyncSubscription:
        """It subscribes when it is entered with `async with`, or else when it is first read."""
        return AsyncSubscription(self._transport(), channel, names, timeout)
