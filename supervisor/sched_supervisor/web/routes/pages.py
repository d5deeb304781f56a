"""These routes render the overview, the timeline, and the pages of jobs, queues and workers."""

import time
from collections.abc import Sequence
from heapq import nsmallest
from operator import attrgetter
from typing import get_args

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sched_jobs import AsyncClient
from sched_protocol.jobs import Name
from sched_protocol.limits import PROBLEMS
from sched_protocol.records import JobInfo, JobState, Span
from sched_protocol.requests import ReadActivity, Selector
from sched_supervisor.web import charts
from sched_supervisor.web.axis import SCALES, Axis, Scale
from sched_supervisor.web.gaps import find_gaps
from sched_supervisor.web.queries import (
    checked,
    choice,
    client_of,
    fetch_outlooks,
    find_runs,
    leader_status,
    page_of,
)
from sched_supervisor.web.rendering import page
from sched_supervisor.web.timeline import fetch_row, fitting_scale

from . import schedules

_SPANS: dict[str, Span] = {span: span for span in get_args(Span)}
_OVERVIEW_ITEMS = 6
_JOBS_A_PAGE = 100
_TIMELINE_ROWS_A_PAGE = 25


async def overview(request: Request) -> Response:
    client = client_of(request)
    _, span = choice(request, "range", _SPANS, "5m")
    outlooks = await fetch_outlooks(client)
    jobs = await client.jobs()
    coming = [job for job in jobs if outlooks.of_job(job).at]
    activity = await client.request(ReadActivity(span))
    return page(
        "overview",
        outlooks=outlooks,
        problems=await client.health(),
        most_problems=PROBLEMS,
        jobs=jobs,
        recent=(await find_runs(client, Selector(state="failed"), _OVERVIEW_ITEMS)).runs,
        coming=nsmallest(_OVERVIEW_ITEMS, coming, key=attrgetter("next_at")),
        activity=activity,
        period_form=charts.period_form(activity),
        gaps=find_gaps(activity),
        charts=charts.of_activity(activity, span, sum(queue.ready for queue in outlooks.queues)),
        span=span,
        spans=_SPANS,
    )


async def timeline(request: Request) -> Response:
    client = client_of(request)
    span, scale = choice(request, "range", SCALES, "1h")
    outlooks = await fetch_outlooks(client)
    axis = await _axis(client, scale)
    scheduled = [job for job in _matching(request, await client.jobs()) if job.schedules]
    listing = page_of(request, scheduled, _TIMELINE_ROWS_A_PAGE)
    explanations = [await client.why(job.name) for job in listing.items]
    rows = [(why, await fetch_row(client, axis, why, outlooks)) for why in explanations]
    return page(
        "timeline",
        listing=listing,
        search=_search(request),
        axis=axis,
        rows=rows,
        outlooks=outlooks,
        span=span,
        spans=SCALES,
    )


async def jobs(request: Request) -> Response:
    client = client_of(request)
    outlooks = await fetch_outlooks(client)
    found = _matching(request, await client.jobs())
    views = {"all": found, "failing": [job for job in found if job.is_failing]}
    views |= {state: [job for job in found if job.state == state] for state in get_args(JobState)}
    views["paused"] = [job for job in found if outlooks.of_job(job).state == "paused"]
    view, shown = choice(request, "state", views, "all")
    listing = page_of(request, shown, _JOBS_A_PAGE)
    return page("jobs", listing=listing, search=_search(request), view=view, views=views, outlooks=outlooks)


async def job(request: Request) -> Response:
    client = client_of(request)
    why = await client.why(checked(request.query_params.get("name", ""), Name, "the job's name"))
    span, scale = choice(request, "range", SCALES, fitting_scale(why.schedules))
    outlooks = await fetch_outlooks(client)
    axis = await _axis(client, scale)
    spec = why.job.spec
    latest = await find_runs(client, Selector(job=spec.name), charts.BARS)
    if not any(run.finished_at for run in latest.runs):  # they are hidden behind a backlog
        latest = await find_runs(client, Selector(job=spec.name, state="succeeded"), charts.BARS)
    return page(
        "job",
        why=why,
        job=why.job,
        outlooks=outlooks,
        chart=charts.run_times(latest.runs),
        axis=axis,
        row=await fetch_row(client, axis, why, outlooks) if why.schedules else None,
        span=span,
        spans=SCALES,
    )


async def queues(request: Request) -> Response:
    client = client_of(request)
    return page("queues", queues=await client.queues(), status=await leader_status(client))


async def workers(request: Request) -> Response:
    client = client_of(request)
    return page("workers", workers=await client.workers(), status=await leader_status(client))


async def _axis(client: AsyncClient, scale: Scale) -> Axis:
    gaps = find_gaps(await client.request(ReadActivity(scale.activity)))
    return Axis(scale, time.time(), gaps)


def _search(request: Request) -> str:
    return request.query_params.get("search", "").strip()


def _matching(request: Request, jobs: Sequence[JobInfo]) -> list[JobInfo]:
    search = _search(request).casefold()
    return [job for job in jobs if search in job.name.casefold()]


ROUTES = [
    Route("/", overview),
    Route("/timeline", timeline),
    Route("/jobs", jobs),
    Route("/job", job),  # the name is in the query, since a path cannot hold every name
    *schedules.ROUTES,
    Route("/queues", queues),
    Route("/workers", workers),
]
