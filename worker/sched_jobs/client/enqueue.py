"""An enqueue encodes and checks its calls, and sends them with the options that `using()` gave."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias, TypedDict

from msgspec import Struct
from msgspec.structs import replace

from sched_jobs import checks
from sched_jobs.transport import Transport
from sched_jobs.values.signature import TypedSignature
from sched_protocol.durations import Duration, positive_seconds, seconds
from sched_protocol.errors import InvalidArguments, InvalidRequest
from sched_protocol.jobs import JobSpec, Shape
from sched_protocol.limits import ENQUEUE_RUNS, MESSAGE_BYTES, MIB, PARENT_RUNS
from sched_protocol.requests import (
    Declared,
    Enqueue,
    Options,
    Origin,
    PutSchedule,
    RemoveSchedule,
    check_enqueue,
)
from sched_protocol.schedules import Schedule
from sched_protocol.text import quoted
from sched_protocol.values import UnsupportedValue, pack_meta

from .django_transactions import after_commit, in_transaction
from .enqueue_hooks import Enqueuing, hooked, hooks, read_meta
from .run import AsyncRun, Handle, Run, RunLike, id_of

Arguments: TypeAlias = tuple[Any, ...] | list[Any] | Mapping[str, Any]
"""One run among many has either positional or keyword arguments."""

_NO_KEYWORDS: dict[str, Any] = {}


class EncodedCalls(Struct):
    job: str
    calls: list[bytes]
    origin: Origin
    signature: TypedSignature


class CallEncoder:
    """It encodes the calls of one job. Without the job's code, it leaves their check to the supervisor."""

    def __init__(
        self, name: str, spec: JobSpec | None = None, function: Callable[..., Any] | None = None
    ) -> None:
        self.name = name if spec else checks.name(name, "the job's name")
        self.signature = TypedSignature(name, function, spec.parameters if spec else None)
        self._declared = Declared(spec.queue, spec.priority) if spec else None

    def one(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> EncodedCalls:
        call = self.signature.pack_call(args, kwargs)
        self.signature.check_shape(args, kwargs)
        origin = self._declared or {(len(args), tuple(kwargs)): None}
        return EncodedCalls(self.name, [call], origin, self.signature)

    def many(self, calls: Iterable[Arguments]) -> EncodedCalls:
        packed: list[bytes] = []
        shapes: dict[Shape, None] = {}
        pack_call = self.signature.pack_call
        checked_length = -1
        size = 0
        for index, call in enumerate(calls):
            try:
                if type(call) is tuple and len(call) == checked_length:
                    data = pack_call(call, _NO_KEYWORDS)
                else:
                    args, kwargs = _split(call)
                    [data] = self.one(args, kwargs).calls
                    shapes[len(args), tuple(kwargs)] = None
                    checked_length = checked_length if kwargs else len(args)
            except (InvalidArguments, UnsupportedValue) as error:
                raise type(error)(f"at index {index} of enqueue_many: {error}") from None
            packed.append(data)
            if (size := size + len(data)) > MESSAGE_BYTES or index == ENQUEUE_RUNS:
                most = f"{ENQUEUE_RUNS:,} runs and {MESSAGE_BYTES // MIB} MiB"
                raise InvalidRequest(f"enqueue_many takes at most {most}: send them in parts")
        return EncodedCalls(self.name, packed, self._declared or shapes, self.signature)

    def put_schedule(
        self, name: str | int, rule: Schedule, args: Sequence[Any], kwargs: Mapping[str, Any] | None
    ) -> PutSchedule:
        name = checks.key(name, "the schedule's name")
        rule = checks.schedule(rule)
        if not isinstance(args, tuple | list):
            raise InvalidArguments(f"args must be a tuple, such as ({quoted(args)},)")
        encoded = self.one(tuple(args), dict(kwargs or {}))
        return PutSchedule(self.name, name, rule, encoded.calls[0], encoded.origin)

    def remove_schedule(self, name: str | int) -> RemoveSchedule:
        return RemoveSchedule(self.name, checks.key(name, "the schedule's name"))


def _split(call: Arguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(call, tuple | list):
        return tuple(call), {}
    if isinstance(call, Mapping):
        return (), dict(call)
    raise InvalidArguments(
        f"each item is a run's arguments, as a tuple such as ({quoted(call)},) or as a dict"
    )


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
    meta: Mapping[str, str] | None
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
    "meta": read_meta,
    "connection": lambda value, field: value,
    "on_commit": lambda value, field: bool(value),
}


class EnqueueOptions:
    """These options say how runs are enqueued: now, after Django's commit, or on a given connection."""

    def __init__(self, given: dict[str, Any]) -> None:
        if "delay" in given and "at" in given:
            raise ValueError("give delay or at, not both")
        if "unique_for" in given and "unique" not in given:
            raise ValueError("unique_for needs a key: give unique too")
        self._given = given
        fields = dict(given)
        self._parents: tuple[RunLike, ...] = fields.pop("after", ())
        self._connection = fields.pop("connection", None)
        self._on_commit: bool = fields.pop("on_commit", True)
        self._options = Options(slot=fields.pop("scheduled_for", None), **fields)

    def changed(self, options: RunOptions) -> "EnqueueOptions":
        given = checks.given(options, _READERS, "using()")
        kept = {field: value for field, value in self._given.items() if field not in options}
        return EnqueueOptions(kept | {field: _READERS[field](value, field) for field, value in given.items()})

    def send(self, transport: Transport, encoded: EncodedCalls) -> list[Run[Any]]:
        if not (hooks and encoded.calls):
            return self._send(transport, encoded)
        with hooked(enqueuing := self._describe(transport, encoded)):
            runs = self.changed({"meta": enqueuing.meta or None})._send(transport, encoded)
            enqueuing.first_id = runs[0]._id
        return runs

    async def asend(self, transport: Transport, encoded: EncodedCalls) -> list[AsyncRun[Any]]:
        if not (hooks and encoded.calls):
            return await self._asend(transport, encoded)
        with hooked(enqueuing := self._describe(transport, encoded)):
            runs = await self.changed({"meta": enqueuing.meta or None})._asend(transport, encoded)
            enqueuing.first_id = runs[0]._id
        return runs

    def _describe(self, transport: Transport, encoded: EncodedCalls) -> Enqueuing:
        queue = self._options.queue or getattr(encoded.origin, "queue", None)
        return Enqueuing(transport, encoded.job, queue, len(encoded.calls), dict(self._options.meta or {}))

    def _send(self, transport: Transport, encoded: EncodedCalls) -> list[Run[Any]]:
        if not encoded.calls:
            return []
        if self._connection is not None:
            from . import transactional

            self._check_now(encoded)
            transactional.put(self._connection, self._request(encoded))
            return [Run(None, transport) for _ in encoded.calls]
        if self._on_commit and in_transaction():
            return self._send_after_commit(transport, encoded)
        first = transport.request(self._request(encoded))
        return [
            Run(run_id, transport, encoded.signature) for run_id in range(first, first + len(encoded.calls))
        ]

    async def _asend(self, transport: Transport, encoded: EncodedCalls) -> list[AsyncRun[Any]]:
        if not encoded.calls:
            return []
        if self._connection is not None:
            from . import transactional

            self._check_now(encoded)
            await transactional.aput(self._connection, self._request(encoded))
            return [AsyncRun(None, transport) for _ in encoded.calls]
        first = await transport.arequest(self._request(encoded))
        return [
            AsyncRun(run_id, transport, encoded.signature)
            for run_id in range(first, first + len(encoded.calls))
        ]

    def _send_after_commit(self, transport: Transport, encoded: EncodedCalls) -> list[Run[Any]]:
        self._check_now(encoded)
        runs: list[Run[Any]] = [Run(None, transport, encoded.signature) for _ in encoded.calls]

        def send() -> None:
            for run_id, run in enumerate(runs, transport.request(self._request(encoded))):
                run._id = run_id

        after_commit(send)
        return runs

    def _check_now(self, encoded: EncodedCalls) -> None:
        """The supervisor's refusal would come only after the application has committed."""
        # A parent counts once, as in the request. One that has no id yet is known by its handle.
        uncommitted = {id(run) for run in self._parents if isinstance(run, Handle) and run._id is None}
        committed = {id_of(run) for run in self._parents if id(run) not in uncommitted}
        parents = len(committed) + len(uncommitted)
        check_enqueue(encoded.calls, parents, self._options.unique, pack_meta(self._options.meta))

    def _request(self, encoded: EncodedCalls) -> Enqueue:
        options = self._options
        if self._parents:
            options = replace(options, after=tuple(dict.fromkeys(map(id_of, self._parents))))
        return Enqueue(encoded.job, encoded.calls, encoded.origin, options)


DEFAULT_OPTIONS = EnqueueOptions({})
