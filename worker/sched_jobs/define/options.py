"""The options of `@job` are checked here, and become the fields of a JobSpec."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Protocol, TypedDict

from sched_jobs import checks
from sched_protocol.durations import Duration, format_duration, parse_rate, positive_seconds, seconds
from sched_protocol.errors import InvalidArguments
from sched_protocol.jobs import JobSpec, Missed, OnCrash, Overlap, Rate, RetryPolicy, SharedLimit, check_call
from sched_protocol.text import quoted

_DEFAULT = RetryPolicy()


class Retry:
    """A Retry runs a job again after an exception or a timeout. The wait doubles, with jitter.

    `attempts` counts the first. `on` names the exceptions that are worth another attempt.
    """

    def __init__(
        self,
        attempts: int = 3,
        backoff: Duration | None = None,
        max_backoff: Duration | None = None,
        on: type[BaseException] | Iterable[type[BaseException]] = BaseException,
    ) -> None:
        first = _DEFAULT.backoff if backoff is None else seconds(backoff, "backoff")
        default_longest = max(first, _DEFAULT.max_backoff)
        longest = default_longest if max_backoff is None else seconds(max_backoff, "max_backoff")
        if backoff is not None and longest < first:
            raise ValueError(
                f"max_backoff ({format_duration(longest)})"
                f" cannot be shorter than backoff ({format_duration(first)})"
            )
        self.policy = RetryPolicy(checks.whole(attempts, "attempts"), min(first, longest), longest)
        self.on = tuple(on) if isinstance(on, Iterable) else (on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self.on):
            raise ValueError(f"on must be an exception class, or several, not {quoted(on)}")

    def __repr__(self) -> str:
        policy = self.policy
        first, longest = map(format_duration, (policy.backoff, policy.max_backoff))
        kinds = ", ".join(kind.__name__ for kind in self.on)
        return f"Retry(attempts={policy.attempts}, backoff={first!r}, max_backoff={longest!r}, on=[{kinds}])"


class Limit:
    """A Limit is a concurrency and a rate that jobs share. It applies to each `limit_key` apart.

    Limits are told apart by name, so other processes and later deploys count against the same one.
    """

    def __init__(self, name: str, *, rate: str | None = None, concurrency: int | None = None) -> None:
        if rate is None and concurrency is None:
            raise ValueError("a Limit needs a rate, a concurrency or both")
        self.spec = SharedLimit(
            checks.name(name, "the limit's name"),
            None if concurrency is None else checks.whole(concurrency, "concurrency"),
            None if rate is None else _rate(rate, "rate"),
        )

    def __repr__(self) -> str:
        return f"<Limit {self.spec.name}>"


class Handler(Protocol):
    """This is a job that takes a run's id."""

    @property
    def spec(self) -> JobSpec: ...
    def __call__(self, run_id: int, /) -> object: ...


class JobOptions(TypedDict, total=False):
    name: str | None
    aliases: str | Iterable[str]
    missed: Missed
    overlap: Overlap
    retry: Retry | int | None
    on_crash: OnCrash
    max_crashes: int
    timeout: Duration | None
    stop_grace: Duration
    queue: str
    priority: int
    concurrency: int | None
    rate: str | None
    limit: Limit | Iterable[Limit] | None
    check_arguments: bool
    on_failure: Handler | None


def read_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, checked and in the form that JobSpec has them. `retry` stays a Retry."""
    given = checks.given(options, _READERS, "@job")
    fields = {field: _READERS[field](value, field) for field, value in given.items()}
    if "limit" in fields:
        fields["limits"] = fields.pop("limit")
    return fields


def _aliases(value: Any, field: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(checks.name(name, f"each of {field}") for name in checks.several(value)))


def _retry(value: Any, field: str) -> Retry:
    if isinstance(value, Retry):
        return value
    return Retry(checks.whole(value, f"{field}, unless it is a Retry, counts all attempts and"))


def _rate(value: Any, field: str) -> Rate:
    return Rate(*parse_rate(value, field))


def _limits(value: Any, field: str) -> tuple[SharedLimit, ...]:
    limits = checks.several(value)
    if not all(isinstance(limit, Limit) for limit in limits):
        raise ValueError(f'{field} must be a Limit, such as Limit("api", rate="10/s"), not {quoted(value)}')
    specs = tuple(dict.fromkeys(limit.spec for limit in limits))
    if len({spec.name for spec in specs}) < len(specs):
        raise ValueError(f"{field} has two different limits of one name")
    return specs


def _handler(value: Any, field: str) -> str:
    if not isinstance(spec := getattr(value, "spec", None), JobSpec):
        raise ValueError(f"{field} must be a function with @job on it, and {quoted(value)} is not")
    try:
        check_call(spec.name, spec.parameters, (1, ()))
    except InvalidArguments as error:
        raise ValueError(f"{field} is called with the id of the run that failed, but {error}") from None
    return spec.name


_READERS: dict[str, Callable[[Any, str], Any]] = {
    "name": checks.name,
    "aliases": _aliases,
    "missed": partial(checks.choice, literal=Missed),
    "overlap": partial(checks.choice, literal=Overlap),
    "retry": _retry,
    "on_crash": partial(checks.choice, literal=OnCrash),
    "max_crashes": checks.whole,
    "timeout": positive_seconds,
    "stop_grace": seconds,
    "queue": checks.name,
    "priority": checks.priority,
    "concurrency": checks.whole,
    "rate": _rate,
    "limit": _limits,
    "on_failure": _handler,
    "check_arguments": lambda value, field: bool(value),
}
