"""The arguments of runs, checked and packed. Whatever is wrong with them is found before anything is sent."""

from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter
from typing import Any, TypeAlias

from sched_jobs import checks
from sched_protocol.errors import InvalidArguments, InvalidRequest
from sched_protocol.jobs import JobSpec, Parameters, Shape, check_call
from sched_protocol.limits import BATCH_RUNS, MESSAGE_BYTES, MIB
from sched_protocol.requests import Declared, Origin, PutSchedule, RemoveSchedule
from sched_protocol.schedules import Schedule
from sched_protocol.text import quoted
from sched_protocol.values import UnsupportedValue, pack_call

Arguments: TypeAlias = tuple[Any, ...] | list[Any] | Mapping[str, Any]
"""Of one run among many: its positional arguments, or its keyword arguments."""

Packed: TypeAlias = tuple[list[bytes], Origin]

_NO_KEYWORDS: dict[str, Any] = {}


class Callee:
    """A job as its caller knows it. If that is by name alone, the supervisor checks the calls."""

    def __init__(self, name: str, spec: JobSpec | None = None) -> None:
        self.name = name if spec else checks.name(name, "the job's name")
        self._declared = Declared(spec.queue, spec.priority) if spec else None
        self._parameters: Parameters | None = spec.parameters if spec else None
        self._positional = [
            name for name, kind, _ in self._parameters or () if kind <= Parameter.POSITIONAL_OR_KEYWORD
        ]

    def one(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Packed:
        shape = len(args), tuple(kwargs)
        call = pack_call(args, kwargs, self._positional)
        check_call(self.name, self._parameters, shape)
        return [call], self._declared or {shape: None}

    def many(self, calls: Iterable[Arguments]) -> Packed:
        packed: list[bytes] = []
        shapes: dict[Shape, None] = {}
        checked_length, size = -1, 0
        for index, call in enumerate(calls):
            try:
                if type(call) is tuple and len(call) == checked_length:
                    data = pack_call(call, _NO_KEYWORDS, self._positional)
                else:
                    args, kwargs = _split(call)
                    (data,), _ = self.one(args, kwargs)
                    shapes[len(args), tuple(kwargs)] = None
                    checked_length = checked_length if kwargs else len(args)
            except (InvalidArguments, UnsupportedValue) as error:
                raise type(error)(f"at index {index} of enqueue_many: {error}") from None
            packed.append(data)
            if (size := size + len(data)) > MESSAGE_BYTES or index == BATCH_RUNS:
                most = f"{BATCH_RUNS:,} runs and {MESSAGE_BYTES // MIB} MiB"
                raise InvalidRequest(f"enqueue_many takes at most {most}: send them in parts")
        return packed, self._declared or shapes

    def put_schedule(
        self, name: str | int, rule: Schedule, args: Sequence[Any], kwargs: Mapping[str, Any] | None
    ) -> PutSchedule:
        name, rule = checks.key(name, "the schedule's name"), checks.schedule(rule)
        if not isinstance(args, tuple | list):
            raise InvalidArguments(f"args must be a tuple, such as ({quoted(args)},)")
        (call,), origin = self.one(tuple(args), dict(kwargs or {}))
        return PutSchedule(self.name, name, rule, call, origin)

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
