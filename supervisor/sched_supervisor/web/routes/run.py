"""These routes serve one run's page, and its output."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from sched_jobs import AsyncClient
from sched_protocol.errors import UnknownJob
from sched_protocol.jobs import Id, JobSpec
from sched_protocol.records import AttemptInfo, RunStatus, ScheduleInfo
from sched_protocol.requests import ExplainRun, FindSchedules, ListMessages, ReadOutput
from sched_protocol.text import printable
from sched_supervisor.formatting import between
from sched_supervisor.outlook import Outlooks
from sched_supervisor.web import steps
from sched_supervisor.web.queries import checked, client_of, run_id
from sched_supervisor.web.rendering import is_refresh, page, url

_PAST_ALL = 2**62, 0
"""No output is stored after this position."""


class Timing(NamedTuple):
    """A timing has the seconds that an attempt waited and ran, as far as they are known."""

    attempt: AttemptInfo
    waited: float | None
    ran: float | None


class Output(NamedTuple):
    text: str = ""
    after: tuple[int, int] = (0, 0)


async def run(request: Request) -> Response:
    client = client_of(request)
    status = await client.show(run_id(request.path_params["run"]))
    spec = await _spec(client, status.job)
    # A page that is open already follows the output by itself.
    output = Output() if is_refresh(request) else await _read_output(client, status.id)
    is_running = status.state == "running"
    is_held = status.state == "queued" or status.is_stopping
    return page(
        "run",
        run=status,
        spec=spec,
        schedule=await _schedule(client, status),
        outlooks=Outlooks(await client.status(), []),
        timings=[_timing(attempt) for attempt in status.history],
        holds=await client.request(ExplainRun(status.id)) if is_held else [],
        workflow=await _workflow(request, status) if status.is_workflow or spec.is_workflow else None,
        output=output.text,
        tail=(await client.request(ReadOutput(status.id, _PAST_ALL))).tail if is_running else None,
        more=_next_url(status.id, output),
    )


async def more_output(request: Request) -> Response:
    run = run_id(request.path_params["run"])
    after = checked(request.query_params.get("after", "0.0").split("."), tuple[Id, Id], "after")
    output = await _read_output(client_of(request), run, after)
    return JSONResponse({"text": output.text, "next": _next_url(run, output)})


async def whole_output(request: Request) -> Response:
    client = client_of(request)
    run = run_id(request.path_params["run"])

    async def chunks(output: Output) -> AsyncIterator[str]:
        while output.text:
            yield output.text
            output = await _read_output(client, run, output.after)

    return StreamingResponse(chunks(await _read_output(client, run)), media_type="text/plain")


async def _read_output(client: AsyncClient, run: int, after: tuple[int, int] = (0, 0)) -> Output:
    text = ""
    for chunk in (await client.request(ReadOutput(run, after))).chunks:
        if chunk.attempt > max(after[0], 1):
            text += f"\n── attempt {chunk.attempt} ──\n"
        text += chunk.text
        after = chunk.attempt, chunk.position
    return Output(printable(text.replace("\r\n", "\n")), after)


def _next_url(run: int, output: Output) -> str:
    return url(f"/runs/{run}/output", after="{}.{}".format(*output.after))


async def _spec(client: AsyncClient, job: str) -> JobSpec:
    """A run may outlast its job."""
    with suppress(UnknownJob):
        return (await client.why(job)).job.spec
    return JobSpec(job)


async def _schedule(client: AsyncClient, run: RunStatus) -> ScheduleInfo | None:
    """A run may outlast its schedule too."""
    if run.schedule is not None:
        with suppress(UnknownJob):
            found = await client.request(FindSchedules(run.job, names=(run.schedule,)))
            return next(iter(found.schedules), None)
    return None


async def _workflow(request: Request, status: RunStatus) -> dict[str, Any]:
    client = client_of(request)
    messages = await client.request(ListMessages(status.id))
    found = await steps.read(request, status)
    jobs = await client.jobs() if status.steps else []
    return {
        "found": found,
        "chart": steps.chart(status, found, messages),
        "messages": messages,
        "jobs": {job.name for job in jobs if job.spec.is_workflow},
    }


def _timing(attempt: AttemptInfo) -> Timing:
    """A wait counts from when the attempt was due, so neither a backoff nor a failed run's rest is in it."""
    if attempt.started_at is None:
        return Timing(attempt, None, None)
    waited = between(attempt.due_at, attempt.started_at) if attempt.due_at else None
    return Timing(attempt, waited, between(attempt.started_at, attempt.finished_at))


ROUTES = [
    Route("/runs/{run}", run),
    Route("/runs/{run}/output", more_output),
    Route("/runs/{run}/output.txt", whole_output),
]
