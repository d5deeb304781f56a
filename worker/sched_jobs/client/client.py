"""A client does all that the `sched` command does, by job name and without the job's code."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from datetime import datetime
from typing import Any, Self, Unpack

from sched_jobs import checks, transport
from sched_jobs.transport import Transport
from sched_protocol import records, requests
from sched_protocol.durations import Duration
from sched_protocol.records import RUNS_CHANNEL
from sched_protocol.requests import Answer, Request
from sched_protocol.schedules import Schedule
from sched_protocol.text import quoted

from .calls import Arguments, CallEncoder
from .enqueue import DEFAULT_OPTIONS, RunOptions, expected_info
from .events import AsyncSubscription, Subscription
from .queries import (
    ChangeOptions,
    Filter,
    Plan,
    RetryOptions,
    apply_plan,
    backfill_slots,
    change_runs,
    find_once,
    find_run,
    list_all,
    list_failures,
    list_runs,
    list_schedules,
    list_slots,
    plan_change,
)
from .run import AsyncRun, Run, RunLike, read_output, read_run, read_status
from .sync_async import Awaiting, Blocking, Connected, Steps, Stream, operation, send, stream


class _Client(Connected):
    """Client and AsyncClient share these operations."""

    def __init__(
        self, address: str | os.PathLike[str] | Transport | None = None, *, timeout: Duration | None = None
    ) -> None:
        """With no address, it goes where `enqueue()` goes. `timeout` bounds the wait for a supervisor."""
        self._timeout = None if timeout is None else transport.read_timeout(timeout, "timeout")
        self._options = DEFAULT_OPTIONS
        if isinstance(address, str | os.PathLike):
            address = transport.to(os.fspath(address), self._timeout)
        elif not (address is None or isinstance(address, Transport)):
            raise TypeError(f"address must be text, a path or a transport, not {quoted(address)}")
        self._fixed = address

    def using(self, **options: Unpack[RunOptions]) -> Self:
        """A client like this one, whose runs are enqueued with these options."""
        client = copy(self)
        client._options = self._options.changed(options)
        return client

    def _transport(self) -> Transport:
        return transport.default(self._timeout) if self._fixed is None else self._fixed

    @operation
    def status(self) -> Steps[records.Status]:
        return send(requests.GetStatus())

    @operation
    def health(self) -> Steps[list[records.Problem]]:
        """What needs attention. An empty list means that all is well."""
        return send(requests.ListProblems(records.REVISION))

    @operation
    def jobs(self) -> Steps[list[records.JobInfo]]:
        """All jobs, by name."""
        return list_all(lambda last: requests.ListJobs(last.name if last else ""))

    @operation
    def why(self, job: str) -> Steps[records.Explanation]:
        """The job's state, what holds it back, its next slots and its last runs."""
        return send(requests.Explain(checks.name(job, "job")))

    @operation
    def queues(self) -> Steps[list[records.QueueInfo]]:
        return send(requests.ListQueues())

    @operation
    def workers(self) -> Steps[list[records.WorkerInfo]]:
        return send(requests.ListWorkers())

    @operation
    def meters(self) -> Steps[dict[str, records.JobMeter]]:
        """Counts and timings for each job, since the supervisor started."""
        return send(requests.ReadMeters())

    @operation
    def runs(
        self, *, limit: int | None = None, before: RunLike | None = None, **where: Unpack[Filter]
    ) -> Steps[list[records.RunInfo]]:
        """The runs that match, newest first."""
        return list_runs(where, limit, before, self._now())

    @operation
    def failures(self, **where: Unpack[Filter]) -> Steps[list[records.FailureGroup]]:
        """The failed runs that match, grouped by job and error. The group that failed last comes first."""
        return list_failures(where, self._now())

    @operation
    def show(self, run: RunLike) -> Steps[records.RunStatus]:
        """The run with its arguments, result and attempts."""
        return read_status(read_run(run))

    @stream
    def logs(self, run: RunLike, follow: bool = False) -> Stream[records.OutputChunk]:
        """The output of all attempts so far or, with `follow`, until the run finishes."""
        return read_output(read_run(run), follow)

    @operation
    def cancel(self, *runs: RunLike | Iterable[RunLike], **how: Unpack[ChangeOptions]) -> Steps[int]:
        """Drop queued runs and stop running ones. Returns how many."""
        return change_runs("cancel", runs, how, self._now())

    @operation
    def retry(self, *runs: RunLike | Iterable[RunLike], **how: Unpack[RetryOptions]) -> Steps[int]:
        """Queue failed and cancelled runs again. Returns how many."""
        return change_runs("retry", runs, how, self._now())

    @operation
    def delete(self, *runs: RunLike | Iterable[RunLike], **how: Unpack[ChangeOptions]) -> Steps[int]:
        """Remove runs that are not running from the history. Returns how many."""
        return change_runs("delete", runs, how, self._now())

    @operation
    def plan(
        self, action: requests.Action, *runs: RunLike | Iterable[RunLike], **how: Unpack[RetryOptions]
    ) -> Steps[Plan]:
        """Find the runs that a `cancel`, `retry` or `delete` would change now, and change nothing."""
        return plan_change(checks.choice(action, "action", requests.Action), runs, how, self._now())

    @operation
    def apply(self, plan: Plan, *, progress: Callable[[int], object] | None = None) -> Steps[int]:
        """Change those of the plan's runs that still match, and no others. Returns how many."""
        return apply_plan(plan, progress)

    @operation
    def schedules(
        self, job: str | None = None, *, search: str | int | None = None
    ) -> Steps[list[records.ScheduleInfo]]:
        """The schedules, by job and name. The one in a job's code has the name ""."""
        return list_schedules(checks.optional_name(job, "job"), search)

    @operation
    def next(self, job: str, count: int = 5) -> Steps[list[datetime]]:
        """The times of the coming slots of all the job's schedules, in UTC."""
        slots = yield from list_slots(job, count, None)
        return [slot.at for slot in slots]

    @operation
    def slots(
        self, job: str, count: int = 5, *, start: datetime | None = None
    ) -> Steps[list[records.SlotInfo]]:
        """Like `next`, with the schedule of each slot. With `start`, it looks ahead from then."""
        return list_slots(job, count, start)

    @operation
    def backfill(
        self,
        job: str,
        start: datetime,
        end: datetime,
        *,
        schedule: str | int | None = None,
        dry_run: bool = False,
    ) -> Steps[list[records.BackfilledSlot]]:
        """Queue a run for each past slot from `start` to `end`, both included, in order."""
        return backfill_slots(job, start, end, schedule, dry_run)

    @operation
    def pause(
        self, job: str | None = None, *, queue: str | None = None, schedule: str | int | None = None
    ) -> Steps[None]:
        """Start no more runs of a job, of a queue or, with neither, of anything.

        With a job and a `schedule`, only that schedule stops making runs. The one in the code is named "".
        """
        return _set_paused(True, job, queue, schedule)

    @operation
    def resume(
        self, job: str | None = None, *, queue: str | None = None, schedule: str | int | None = None
    ) -> Steps[None]:
        """Undo the `pause` that had the same arguments."""
        return _set_paused(False, job, queue, schedule)

    @operation
    def reload(self) -> Steps[None]:
        """Load the job code afresh. Returns once the new workers have booted, or raises ReloadFailed."""
        return send(requests.Reload())

    @operation
    def stop(self) -> Steps[None]:
        """Have the supervisor shut down in order. Returns once it has begun to."""
        return send(requests.Stop())


def _set_paused(paused: bool, job: str | None, queue: str | None, schedule: str | int | None) -> Steps[None]:
    job = checks.optional_name(job, "job")
    queue = checks.optional_name(queue, "queue")
    if schedule is None:
        return send(requests.SetPaused(paused, job, queue))
    if job is None or queue is not None:
        raise ValueError("schedule goes with the name of its job, and with no queue")
    name = "" if schedule == "" else checks.key(schedule, "schedule")
    return send(requests.SetSchedulePaused(paused, job, name))


class Client(_Client, Blocking):
    """A client can be shared by threads, survives a fork and needs no closing."""

    def request(self, request: Request[Answer]) -> Answer:
        """Send one message of `sched_protocol.requests`."""
        return self._transport().request(request)

    def enqueue(self, job: str, /, *args: Any, **kwargs: Any) -> Run[Any]:
        return self._options.send(self._transport(), CallEncoder(job).one(args, kwargs))[0]

    def enqueue_many(self, job: str, calls: Iterable[Arguments]) -> list[Run[Any]]:
        """Enqueue all of the runs or none. Each item is a tuple of arguments, or a dict of keywords."""
        return self._options.send(self._transport(), CallEncoder(job).many(calls))

    def schedule(
        self,
        job: str,
        name: str | int,
        rule: Schedule,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> records.ScheduleInfo:
        """Store a schedule, in place of any of the job's that has the same name."""
        request = CallEncoder(job).put_schedule(name, rule, args, kwargs, self._options.for_slots())
        return self._options.change(self._transport(), request) or expected_info(request)

    def unschedule(self, job: str, name: str | int) -> bool | None:
        """Remove a stored schedule. Returns whether it existed, or None if the request waits."""
        return self._options.change(self._transport(), CallEncoder(job).remove_schedule(name))

    def get(self, run_id: RunLike) -> Run[Any]:
        """Make a handle on a run. Its methods raise UnknownRun if the run is not in the history."""
        return Run(read_run(run_id), self._transport())

    def find(self, job: str, key: str | int) -> Run[Any] | None:
        """The job's newest run that was enqueued with this `unique` key, if the history has one."""
        run = find_once(self._transport(), [job], key)
        return None if run is None else self.get(run)

    def events(
        self, channel: str = RUNS_CHANNEL, *, names: str | Iterable[str] = (), timeout: Duration | None = None
    ) -> Subscription:
        """Subscribe now. With a `timeout`, iteration ends when no event comes for that long."""
        return Subscription(self._transport(), channel, names, timeout).open()


class AsyncClient(_Client, Awaiting):
    """This is a Client whose methods are awaited. It is tied to no event loop."""

    async def request(self, request: Request[Answer]) -> Answer:
        return await self._transport().arequest(request)

    async def enqueue(self, job: str, /, *args: Any, **kwargs: Any) -> AsyncRun[Any]:
        return (await self._options.asend(self._transport(), CallEncoder(job).one(args, kwargs)))[0]

    async def enqueue_many(self, job: str, calls: Iterable[Arguments]) -> list[AsyncRun[Any]]:
        return await self._options.asend(self._transport(), CallEncoder(job).many(calls))

    async def schedule(
        self,
        job: str,
        name: str | int,
        rule: Schedule,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> records.ScheduleInfo:
        request = CallEncoder(job).put_schedule(name, rule, args, kwargs, self._options.for_slots())
        return await self._options.achange(self._transport(), request) or expected_info(request)

    async def unschedule(self, job: str, name: str | int) -> bool | None:
        return await self._options.achange(self._transport(), CallEncoder(job).remove_schedule(name))

    def get(self, run_id: RunLike) -> AsyncRun[Any]:
        return AsyncRun(read_run(run_id), self._transport())

    async def find(self, job: str, key: str | int) -> AsyncRun[Any] | None:
        run = await self._perform(find_run([job], key))
        return None if run is None else self.get(run)

    def events(
        self, channel: str = RUNS_CHANNEL, *, names: str | Iterable[str] = (), timeout: Duration | None = None
    ) -> AsyncSubscription:
        """It subscribes when it is entered with `async with`, or else when it is first read."""
        return AsyncSubscription(self._transport(), channel, names, timeout)
