"""These routes render the overview, the timeline, and the pages of jobs, queues and workers."""

import time
from collections.abc import Sequence
from inspect import Parameter
from math import ceil
from typing import Annotated, NamedTuple, get_args

from msgspec import Meta
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sched_protocol.jobs import JobSpec, Name
from sched_protocol.records import JobInfo, JobState
from sched_protocol.requests import Selector
from sched_supervisor.web import charts
from sched_supervisor.web.queries import checked, choice, client_of, find_runs, leader_status
from sched_supervisor.web.rendering import page
from sched_supervisor.web.timeline import SCALES, Axis, fetch_row, fitting_scale

_OVERVIEW_ITEMS = 6
_OVERVIEW_FAILING_JOBS = 4
_JOBS_A_PAGE = 100
_TIMELINE_ROWS_A_PAGE = 25


class JobPage(NamedTuple):
    """This is one page of the jobs that match a search."""

    jobs: Sequence[JobInfo]
    search: str
    total: int
    number: int
    last: int


async def overview(request: Request) -> Response:
    client = client_of(request)
    span, _ = choice(request, "range", charts.RANGES, "5m")
    jobs = await client.jobs()
    failing = [job for job in jobs if job.last_state == "failed" and job.runs["failed"]]
    failing.sort(key=lambda job: -job.runs["failed"])
    failures = []
    for job in failing[:_OVERVIEW_FAILING_JOBS]:
        latest = await find_runs(client, Selector(job=job.name, state="failed"), 1)
        failures += [(job, run) for run in latest.runs]
    coming = sorted((job.next_at, job.name, job) for job in jobs if job.next_at and job.state != "paused")
    return page(
        "overview",
        status=await leader_status(client),
        problems=await client.health(),
        failures=failures,
        failing=len(failing),
        paused_jobs=[job for job in jobs if job.state == "paused"],
        recent=(await find_runs(client, Selector(state="failed"), _OVERVIEW_ITEMS)).runs,
        coming=[job for *_, job in coming[:_OVERVIEW_ITEMS]],
        charts=charts.activity(request.state.sampler, span),
        span=span,
        spans=charts.RANGES,
    )


async def timeline(request: Request) -> Response:
    client = client_of(request)
    span, scale = choice(request, "range", SCALES, "1h")
    axis = Axis(scale, time.time())
    listing = _job_page(request, [job for job in await client.jobs() if job.schedules], _TIMELINE_ROWS_A_PAGE)
    explanations = [await client.why(job.name) for job in listing.jobs]
    rows = [(why, await fetch_row(client, axis, why.job)) for why in explanations]
    return page("timeline", listing=listing, axis=axis.cells(), rows=rows, span=span, spans=SCALES)


async def jobs(request: Request) -> Response:
    shown = await client_of(request).jobs()
    views = {"all": shown, "failing": [job for job in shown if job.last_state == "failed"]}
    views |= {state: [job for job in shown if job.state == state] for state in get_args(JobState)}
    view, shown = choice(request, "state", views, "all")
    return page("jobs", listing=_job_page(request, shown, _JOBS_A_PAGE), view=view, views=views)


async def job(request: Request) -> Response:
    client = client_of(request)
    why = await client.why(checked(request.query_params.get("name", ""), Name, "the job's name"))
    span, scale = choice(request, "range", SCALES, await fitting_scale(client, why.job.name))
    axis = Axis(scale, time.time())
    spec = why.job.spec
    latest = await find_runs(client, Selector(job=spec.name), charts.BARS)
    if not any(run.finished_at for run in latest.runs):  # they are hidden behind a backlog
        latest = await find_runs(client, Selector(job=spec.name, state="succeeded"), charts.BARS)
    return page(
        "job",
        why=why,
        job=why.job,
        parameters=_parameters(spec),
        chart=charts.run_times(latest.runs),
        axis=axis.cells(),
        cells=await fetch_row(client, axis, why.job) if why.schedules else None,
        span=span,
        spans=SCALES,
    )


async def queues(request: Request) -> Response:
    client = client_of(request)
    return page("queues", queues=await client.queues(), status=await leader_status(client))


async def workers(request: Request) -> Response:
    return page("workers", workers=await client_of(request).workers())


def _job_page(request: Request, jobs: Sequence[JobInfo], size: int) -> JobPage:
    search = request.query_params.get("search", "").strip()
    found = [job for job in jobs if search.casefold() in job.name.casefold()]
    last = max(ceil(len(found) / size), 1)
    number = min(checked(request.query_params.get("page", "1"), Annotated[int, Meta(ge=1)], "page"), last)
    return JobPage(found[(number - 1) * size : number * size], search, len(found), number, last)


def _parameters(spec: JobSpec) -> list[str]:
    """The job's parameters, written as in a signature."""
    stars: dict[int, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
    return [stars.get(kind, "") + name + "=…" * optional for name, kind, optional in spec.parameters or ()]


ROUTES = [
    Route("/", overview),
    Route("/timeline", timeline),
    Route("/jobs", jobs),
    Route("/job", job),  # the name is in the query, since a path cannot hold every name
    Route("/queues", queues),
    Route("/workers", workers),
]
