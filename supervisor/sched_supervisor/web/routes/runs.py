"""These routes serve the list of runs, one run, and its output."""

from collections.abc import AsyncIterator
from typing import NamedTuple, get_args

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from sched_jobs import AsyncClient
from sched_protocol.jobs import Id
from sched_protocol.records import AttemptInfo, RunState, RunStatus
from sched_protocol.requests import ReadOutput, Selector
from sched_protocol.text import printable
from sched_supervisor.formatting import between
from sched_supervisor.web.queries import (
    FILTERS,
    checked,
    client_of,
    filters_of,
    find_runs,
    leader_status,
    run_id,
    selector_of,
)
from sched_supervisor.web.rendering import is_refresh, page, url

_RUNS_A_PAGE = 50


class Timing(NamedTuple):
    """A timing has the seconds that an attempt waited and ran."""

    attempt: AttemptInfo
    waited: float
    ran: float


class Output(NamedTuple):
    text: str = ""
    after: tuple[int, int] = (0, 0)


async def runs(request: Request) -> Response:
    client = client_of(request)
    query = request.query_params
    if query.get("id"):
        return RedirectResponse(f"/runs/{run_id(query['id'])}", 303)
    selector = selector_of(query)
    before = run_id(query["before"], "before") if query.get("before") else None
    counts = (await client.why(selector.job)).job.runs if selector.job else (await leader_status(client)).runs
    return page(
        "runs",
        found=await find_runs(client, selector, _RUNS_A_PAGE, before),
        before=before,
        filters=dict.fromkeys(FILTERS, "") | {"schedule": None} | filters_of(query),
        states=get_args(RunState),
        counts=counts if selector == Selector(job=selector.job, state=selector.state) else None,
        queues=[queue.name for queue in await client.queues()],
    )


async def run(request: Request) -> Response:
    client = client_of(request)
    status = await client.show(run_id(request.path_params["run"]))
    # A page that is open already follows the output by itself.
    output = Output() if is_refresh(request) else await _read_output(client, status.id)
    is_held = status.state == "queued" and not status.waits_for
    holds = (await client.why(status.job)).holds if is_held else []
    more = _next_url(status.id, output)
    steps = status.steps[-_RUNS_A_PAGE:]
    return page(
        "run", run=status, steps=steps, timings=_timings(status), holds=holds, output=output.text, more=more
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


def _timings(status: RunStatus) -> list[Timing]:
    timings = []
    since = status.enqueued_at
    for attempt in status.history:
        started = attempt.started_at or since
        timings.append(Timing(attempt, between(since, started), between(started, attempt.finished_at)))
        since = attempt.finished_at or started
    # Of a long history only the end is sent, and the first of those lacks the start of its wait.
    return timings[1:] if len(timings) > 1 and timings[0].attempt.number > 1 else timings


ROUTES = [
    Route("/runs", runs),
    Route("/runs/{run}", run),
    Route("/runs/{run}/output", more_output),
    Route("/runs/{run}/output.txt", whole_output),
]
