"""These decorators enter a user's functions in the registry, as jobs or as hooks."""

from collections.abc import Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, overload

from sched_jobs import checks
from sched_protocol.schedules import Schedule
from sched_protocol.text import quoted

from .enqueue_meta import add_enqueue_hook
from .job import Job, P, R, Workflow, make_job
from .options import JobOptions, read_options
from .registry import Hook, HookKind, registry

_H = TypeVar("_H", bound=Hook)
_E = TypeVar("_E", bound=Callable[[dict[str, str]], object])
_Queues = str | Iterable[str] | None

if TYPE_CHECKING:

    class AsyncJob(Job[P, R]):
        """This is an `async def` job to a type checker: a call gives a coroutine, and a run its value."""

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...  # type: ignore[override]


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> "AsyncJob[P, R]": ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Job[P, R]: ...


@overload
def job(
    function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[JobOptions]
) -> "AsyncJob[P, R]": ...
@overload
def job(function: Callable[P, R], /, **options: Unpack[JobOptions]) -> Job[P, R]: ...
@overload
def job(schedule: Schedule | None = None, **options: Unpack[JobOptions]) -> _Decorator: ...
def job(schedule: Any = None, **options: Unpack[JobOptions]) -> Any:
    """Make a function a job: `@job`, `@job(retry=3)` or `@job(every("30s"))`."""
    return _decorate(schedule, read_options(options))


@overload
def workflow(function: Callable[P, R], /, **options: Unpack[JobOptions]) -> Workflow[P, R]: ...
@overload
def workflow(
    schedule: Schedule | None = None, **options: Unpack[JobOptions]
) -> Callable[[Callable[P, R]], Workflow[P, R]]: ...
def workflow(schedule: Any = None, **options: Unpack[JobOptions]) -> Any:
    """Make a function a workflow, which calls jobs as its steps and waits without holding a worker.

    The function is replayed from the top after each wait, so its effects belong in steps.
    """
    return _decorate(schedule, read_options(options) | {"is_workflow": True})


def _decorate(schedule: Any, fields: dict[str, Any]) -> Any:
    def define(function: Callable[P, R]) -> Job[P, R]:
        made = make_job(function, dict(fields))
        registry.add_job(made)
        return made

    if callable(schedule):
        return define(schedule)
    if schedule is not None:
        fields["schedule"] = checks.schedule(schedule)
    return define


@overload
def on_boot(function: _H, /) -> _H: ...
@overload
def on_boot(*, queue: _Queues = None) -> Callable[[_H], _H]: ...
def on_boot(function: Any = None, /, *, queue: _Queues = None) -> Any:
    """Call this once in each worker, before its first job. It may be `async def`.

    With `queue`, only the workers that serve that queue, or one of several, call it.
    """
    return _worker_hook("boot", function, queue)


@overload
def on_shutdown(function: _H, /) -> _H: ...
@overload
def on_shutdown(*, queue: _Queues = None) -> Callable[[_H], _H]: ...
def on_shutdown(function: Any = None, /, *, queue: _Queues = None) -> Any:
    """Call this in each worker that exits in order, after its jobs have stopped. It is like `on_boot`."""
    return _worker_hook("shutdown", function, queue)


def _worker_hook(kind: HookKind, function: Any, queue: _Queues) -> Any:
    queues = () if queue is None else tuple(checks.name(name, "queue") for name in checks.several(queue))
    if queue is not None and not queues:
        raise ValueError("queue must name at least one queue")

    def add(hook: _H) -> _H:
        if not callable(hook):
            raise TypeError(
                f"@on_{kind} goes on a function. Name a queue as in @on_{kind}(queue={quoted(hook)})"
            )
        if not (queues and registry.queues_of(kind, hook)):  # Else this decorator stands on another.
            registry.add_hook(kind, hook)
        registry.restrict_hook(kind, hook, queues)
        return hook

    return add if function is None else add(function)


def on_enqueue(function: _E) -> _E:
    """Call this with the dict of `meta` at each enqueue in this process, so that it can add to it.

    What `using(meta=...)` gave is in the dict, and stays as it was. If the hook raises, so does the enqueue.
    """
    add_enqueue_hook(function)
    return function


def around_run(function: _H) -> _H:
    """Wrap each attempt in this: a generator that yields once, or a function that gives a context manager.

    If it takes a parameter, it is given the attempt's `context()`.
    """
    registry.add_hook("around_run", function)
    return function
