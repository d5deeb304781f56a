"""The options of `using()`, and the ways by which new runs leave the process."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, TypedDict

from msgspec.structs import replace

from sched_jobs import checks
from sched_jobs.transport import Transport
from sched_protocol.durations import Duration, positive_seconds, seconds
from sched_protocol.limits import PARENT_RUNS
from sched_protocol.requests import Enqueue, Options

from .calls import Packed
from .django_transactions import after_commit, in_transaction
from .run import AsyncRun, Handle, Run, RunLike, id_of


class RunOptions(TypedDict, total=False):
    delay: Duration | None
    at: datetime | None
    scheduled_for: datetime | None
    priority: int | None
    queue: str | None
    timeout: Duration | None
    unique: str | int | None
    unique_for: Duration | None
    limit_key: str | int | None
    after: RunLike | Iterable[RunLike] | None
    connection: Any
    on_commit: bool


def _parents(value: Any, field: str) -> tuple[RunLike, ...]:
    runs = checks.several(value)
    if len(runs) > PARENT_RUNS:
        raise ValueError(f"{field} takes {PARENT_RUNS:,} runs at most")
    # A handle is kept as it is, as it may get its id only when a transaction commits.
    return tuple(run if isinstance(run, Handle) else id_of(run) for run in runs)


_READERS: dict[str, Callable[[Any, str], Any]] = {
    "delay": seconds,
    "at": checks.instant,
    "scheduled_for": checks.instant,
    "priority": checks.priority,
    "queue": checks.name,
    "timeout": positive_seconds,
    "unique": checks.key,
    "unique_for": seconds,
    "limit_key": checks.key,
    "after": _parents,
    "connection": lambda value, field: value,
    "on_commit": lambda value, field: bool(value),
}


class Terms:
    """How runs are to be enqueued."""

    def __init__(self, given: dict[str, Any]) -> None:
        if "delay" in given and "at" in given:
            raise ValueError("give delay or at, not both")
        if "unique_for" in given and "unique" not in given:
            raise ValueError("unique_for needs a key: give unique too")
        self._given, fields = given, dict(given)
        self._parents: tuple[RunLike, ...] = fields.pop("after", ())
        self._connection = fields.pop("connection", None)
        self._on_commit: bool = fields.pop("on_commit", True)
        self._options = Options(slot=fields.pop("scheduled_for", None), **fields)

    def changed(self, options: RunOptions) -> "Terms":
        given = checks.given(options, _READERS, "using()")
        kept = {field: value for field, value in self._given.items() if field not in options}
        return Terms(kept | {field: _READERS[field](value, field) for field, value in given.items()})

    def send(self, transport: Transport, job: str, packed: Packed) -> list[Run[Any]]:
        if not packed[0]:
            return []
        if self._connection is not None:
            from . import transactional

            transactional.put(self._connection, self._request(job, packed))
            return [Run(None, transport) for _ in packed[0]]
        if self._on_commit and in_transaction():
            return self._postpone(transport, job, packed)
        first = transport.request(self._request(job, packed))
        return [Run(run_id, transport, True) for run_id in range(first, first + len(packed[0]))]

    async def asend(self, transport: Transport, job: str, packed: Packed) -> list[AsyncRun[Any]]:
        if not packed[0]:
            return []
        if self._connection is not None:
            from . import transactional

            await transactional.aput(self._connection, self._request(job, packed))
            return [AsyncRun(None, transport) for _ in packed[0]]
        first = await transport.arequest(self._request(job, packed))
        return [AsyncRun(run_id, transport, True) for run_id in range(first, first + len(packed[0]))]

    def _postpone(self, transport: Transport, job: str, packed: Packed) -> list[Run[Any]]:
        runs: list[Run[Any]] = [Run(None, transport, True) for _ in packed[0]]

        def send() -> None:
            for run_id, run in enumerate(runs, transport.request(self._request(job, packed))):
                run._id = run_id

        after_commit(send)
        return runs

    def _request(self, job: str, packed: Packed) -> Enqueue:
        options = self._options
        if self._parents:
            options = replace(options, after=tuple(dict.fromkeys(map(id_of, self._parents))))
        return Enqueue(job, *packed, options)


USUAL_TERMS = Terms({})
