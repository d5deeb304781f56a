"""A job is a function with a name and a policy. It can be called, enqueued and scheduled."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, Unpack

from msgspec.structs import replace

from sched_jobs import checks, transport
from sched_jobs.client.calls import Arguments, CallEncoder
from sched_jobs.client.delivery import Delivery
from sched_jobs.client.enqueue import DEFAULT_OPTIONS, EnqueueOptions, RunOptions, expected_info
from sched_jobs.client.messages import Message
from sched_jobs.client.queries import find_once, find_run
from sched_jobs.client.run import AsyncRun, Run
from sched_jobs.client.sync_async import aperform
from sched_jobs.durable import current_workflow
from sched_protocol.errors import InvalidArguments
from sched_protocol.jobs import JobSpec, Sharing, check_call
from sched_protocol.records import ScheduleInfo
from sched_protocol.schedules import Schedule

from .functions import name_of, traits_of
from .options import Retry

P = ParamSpec("P")
R = TypeVar("R")

_NO_RETRY = Retry(attempts=1)


class Enqueuer(Generic[P, R]):
    """An enqueuer is a job with options for its runs, as `using()` gives it. It can be used again."""

    def __init__(self, encoder: CallEncoder, options: EnqueueOptions) -> None:
        self._encoder = encoder
        self._options = options

    def using(self, **options: Unpack[RunOptions]) -> "Enqueuer[P, R]":
        """Options for the runs that are enqueued or scheduled through the returned object."""
        return Enqueuer(self._encoder, self._options.changed(options))

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """Have a worker call the job. The run is on disk when this returns."""
        return self._options.send(transport.default(), self._encoder.one(args, kwargs))[0]

    def enqueue_many(self, calls: Iterable[Arguments]) -> list[Run[R]]:
        """Enqueue all of the runs or none. Each item is a tuple of arguments, or a dict of keywords."""
        return self._options.send(transport.default(), self._encoder.many(calls))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncRun[R]:
        return (await self._options.asend(transport.default(), self._encoder.one(args, kwargs)))[0]

    async def aenqueue_many(self, calls: Iterable[Arguments]) -> list[AsyncRun[R]]:
        return await self._options.asend(transport.default(), self._encoder.many(calls))

    def schedule(
        self,
        name: str | int,
        rule: Schedule,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> ScheduleInfo:
        """Store a schedule of this job, in place of any that has the same name."""
        request = self._encoder.put_schedule(name, rule, args, kwargs, self._options.for_slots())
        return self._options.change(transport.default(), request) or expected_info(request)

    def unschedule(self, name: str | int) -> bool | None:
        """Remove a schedule that `schedule()` stored. Returns whether it existed, or None if that waits."""
        return self._options.change(transport.default(), self._encoder.remove_schedule(name))


class Job(Enqueuer[P, R]):
    """A job is a function that can be enqueued. Calling it calls the function, here and now.

    In a workflow, a call is a step instead.
    """

    def __init__(self, function: Callable[P, R], spec: JobSpec, retry: Retry = _NO_RETRY) -> None:
        update_wrapper(self, function)
        super().__init__(CallEncoder(spec.name, spec, function), DEFAULT_OPTIONS)
        self.typed_signature = self._encoder.signature
        self.function = function
        self.spec = spec
        self.retry_on = retry.on
        self.name = spec.name

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if workflow := current_workflow.get():
            step: Run[R] = self._options.start_steps(workflow, self._encoder.one(args, kwargs))[0]
            return step.result()
        return self.function(*args, **kwargs)

    def find(self, key: str | int) -> Run[R] | None:
        """The newest run that was enqueued with this `unique` key, if the history has one."""
        via = transport.default()
        run = find_once(via, (self.name, *self.spec.aliases), key)
        return None if run is None else Run(run, via, self.typed_signature)

    async def afind(self, key: str | int) -> AsyncRun[R] | None:
        via = transport.default()
        run = await aperform(via, find_run((self.name, *self.spec.aliases), key))
        return None if run is None else AsyncRun(run, via, self.typed_signature)

    def __reduce__(self) -> str:
        """Pickle by reference, as a function does, so that `multiprocessing` and `copy` take it."""
        return str(vars(self)["__qualname__"])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class Workflow(Job[P, R]):
    """A workflow is a job whose function is replayed. Calling it runs its steps, here and now."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if current_workflow.get():
            return super().__call__(*args, **kwargs)
        from sched_jobs.workflows.plain_call import call_plainly

        return call_plainly(partial(self.function, *args, **kwargs))

    def send(
        self, key: str | int, name: str, value: Any = None, *, connection: Any = None, on_commit: bool = True
    ) -> bool | None:
        """Like `find(key).send(name, value)`, but it needs no answer, and so works through an outage."""
        if current_workflow.get():
            run = self.find(key)
            return False if run is None else run.send(name, value, connection=connection)
        return self._message(key, name, value).send(transport.default(), Delivery(connection, on_commit))

    async def asend(
        self, key: str | int, name: str, value: Any = None, *, connection: Any = None
    ) -> bool | None:
        return await self._message(key, name, value).asend(transport.default(), Delivery(connection))

    def _message(self, key: str | int, name: str, value: Any) -> Message:
        return Message(name, value, key=(self.name, checks.key(key, "the unique key")))


def make_job(function: Callable[P, R], fields: dict[str, Any]) -> Job[P, R]:
    """Make a job without registering it. It uses up `fields`, which come from `read_options`."""
    if isinstance(function, Workflow):
        fields["is_workflow"] = True
    if isinstance(function, Job):
        function = function.function
    if not callable(function):
        raise TypeError(f"@job goes on a function, not on a {type(function).__name__}")
    traits = traits_of(function)
    if traits.is_async and fields.get("is_workflow"):
        raise TypeError("a workflow must be a plain def. Its steps may be async")
    name = fields.pop("name", None) or checks.name(name_of(function), "the job's name")
    retry: Retry = fields.pop("retry", _NO_RETRY)
    parameters = traits.parameters if fields.pop("check_arguments", True) else None
    sharing: Sharing = "alone" if fields.get("on_crash") == "fail" else "async" if traits.is_async else "sync"
    spec = JobSpec(
        name, retry=retry.policy, sharing=sharing, parameters=parameters, summary=traits.summary, **fields
    )
    if name in spec.aliases:
        raise ValueError(f"aliases are a job's former names, and {name!r} is its present one")
    if spec.on_failure in (name, *spec.aliases):
        raise ValueError(f"on_failure must be another job than {name!r}, or its failures would never end")
    if spec.schedule and parameters:
        try:
            check_call(name, parameters, (0, ()))
        except InvalidArguments as error:
            raise ValueError(
                f"{error}. A schedule in @job passes no arguments: "
                "give them defaults, or use the job's schedule(name, rule, args=...)"
            ) from None
    if spec.schedule:
        spec = replace(spec, schedule=spec.schedule.spread_by(spec.first_name))
    return (Workflow if spec.is_workflow else Job)(function, spec, retry)
