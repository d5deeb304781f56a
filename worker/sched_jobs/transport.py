"""A transport takes requests to the supervisor that the settings name, or to an engine in this process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import Protocol, TypeVar, runtime_checkable

from sched_protocol.durations import Duration, format_duration, positive_seconds
from sched_protocol.locations import DEFAULT_STATE, read_table
from sched_protocol.requests import Answer, Request

from .isolation import is_isolated, named_address

DEFAULT_TIMEOUT = 15.0
LONGEST_TIMEOUT = 120.0
"""The supervisor remembers a request id for longer than this, so a resend is never taken twice."""


@runtime_checkable
class Transport(Protocol):
    """A transport answers a request, or raises its refusal. One that may `wait` can be answered sooner.

    A transport on a virtual clock also has `monotonic()` and `time()`, for timeouts and `since`.
    """

    def request(self, request: Request[Answer]) -> Answer: ...

    async def arequest(self, request: Request[Answer]) -> Answer: ...


_T = TypeVar("_T", bound=Transport)

_in_use: dict[object, Transport] = {}


@contextmanager
def use(transport: _T) -> Iterator[_T]:
    """Send here every `enqueue()` of this process, and the requests of every Client that has no address."""
    key = object()
    _in_use[key] = transport
    try:
        yield transport
    finally:
        del _in_use[key]


def default(timeout: Duration | None = None) -> Transport:
    if _in_use and (overrides := [*_in_use.values()]):
        return overrides[-1]
    return _sandbox() if is_isolated() else configured(timeout)


def configured(timeout: Duration | None = None) -> Transport:
    """The transport to the supervisor that the environment or the project names."""
    if address := named_address():
        return to(address, timeout)
    folder = os.getcwd()
    return to(_address_of_project(folder), timeout, folder)


def to(address: str, timeout: Duration | None = None, working_folder: str = "") -> Transport:
    """The transport to an address. All who ask for it share its connections."""
    base = "" if address.startswith("/") or "://" in address else working_folder or os.getcwd()
    if timeout is None:
        timeout = os.environ.get("SCHED_TIMEOUT") or DEFAULT_TIMEOUT
        return _transport_for(base, address, timeout, "SCHED_TIMEOUT")
    return _transport_for(base, address, timeout, "timeout")


def read_timeout(timeout: Duration, field: str) -> float:
    if (seconds := positive_seconds(timeout, field)) > LONGEST_TIMEOUT:
        raise ValueError(f"{field} cannot be longer than {format_duration(LONGEST_TIMEOUT)}")
    return seconds


def _sandbox() -> Transport:
    """It holds an engine, and so lives in a layer above this one. Only tests load it."""
    transport: Transport = import_module("sched_supervisor.testing.sandbox").sandbox.sched().transport
    return transport


@lru_cache(maxsize=16)
def _address_of_project(folder: str) -> str:
    table = {key.lower(): value for key, value in read_table(folder).items()}
    return str(table.get("address") or table.get("state") or DEFAULT_STATE)


@lru_cache(maxsize=16)
def _transport_for(base: str, address: str, timeout: Duration, field: str) -> Transport:
    from .net.links import link_to
    from .net.retry import RetryingTransport

    return RetryingTransport(link_to(address, base), read_timeout(timeout, field))
