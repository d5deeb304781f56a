"""These routes serve the list of runs, and the failed ones grouped by their errors."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from sched_protocol.errors import UnknownJob
from sched_protocol.records import JobInfo, RunInfo, RunState
from sched_protocol.requests import ListRuns, RunPage, Selector
from sched_protocol.text import suggestion
from sched_supervisor.web.queries import client_of, leader_status, page_of, run_id
from sched_supervisor.web.rendering import is_refresh, page, url
from sched_supervisor.web.scans import Finding
from sched_supervisor.web.search import Search

from . import run

_GROUPS_A_PAGE = 50
_JOBS_OFFERED = 50
_RUN_NUMBER = re.compile(r"#?([0-9]{1,18})")


class Counts(NamedTuple):
    states: Mapping[RunState, int]
    is_exact: bool = True
    as_of: float | None = None


async def runs(request: Request) -> Response:
    query = request.query_params
    search = Search(request)
    numbered = await _numbered(request, search.selector.search)
    if numbered and query["search"].strip().startswith("#"):
        return RedirectResponse(url(f"/runs/{numbered[0].id}"), 303)
    job = await _named_job(request, search)
    if search.selector.job and not job:
        return await _offer_jobs(request, search, "runs")
    before = run_id(query["before"], "before") if query.get("before") else None
    found = await search.runs(before)
    return page(
        "runs",
        found=found,
        numbered=numbered,
        before=before,
        states=get_args(RunState),
        counts=await _counts(request, search, job, None if before else found),
        **await _form(request, search),
    )


async def failures(request: Request) -> Response:
    search = Search(request)
    if search.selector.job and not await _named_job(request, search):
        return await _offer_jobs(request, search, "failures")
    await leader_status(client_of(request))
    found = await search.failures()
    groups = found.value.groups.newest_first()
    return page(
        "failures",
        found=found,
        listing=page_of(request, groups, _GROUPS_A_PAGE),
        run_count=sum(group.count for group in groups),
        **await _form(request, search),
    )


async def _form(request: Request, search: Search) -> dict[str, Any]:
    """An update leaves the form as it is, and so needs none of its choices."""
    client = client_of(request)
    is_new = not is_refresh(request)
    return {
        "filters": search.filters,
        "jobs": [job.name for job in await client.jobs()] if is_new else [],
        "queues": [queue.name for queue in await client.queues()] if is_new else [],
    }


async def _numbered(request: Request, text: str | None) -> list[RunInfo]:
    """The run whose number was searched for, if there is one."""
    if not (number := _RUN_NUMBER.fullmatch(text or "")):
        return []
    return (await client_of(request).request(ListRuns(Selector(ids=(int(number[1]),))))).runs


async def _named_job(request: Request, search: Search) -> JobInfo | None:
    """The job whose exact name the filter has."""
    if (name := search.selector.job) is None:
        return None
    try:
        job = (await client_of(request).why(name)).job
    except UnknownJob:
        return None
    return job if job.name == name else None


async def _offer_jobs(request: Request, search: Search, section: str) -> Response:
    """Part of a name leads to the one job that has it, or else to a choice."""
    text = search.filters["job"].strip()
    jobs = await client_of(request).jobs()
    former = [job for job in jobs if text in job.spec.aliases]
    fitting = former or [job for job in jobs if text.casefold() in job.name.casefold()]
    if len(fitting) == 1 and not is_refresh(request):
        return RedirectResponse(url(f"/{section}", **search.filters | {"job": fitting[0].name}), 303)
    return page(
        "job_choice",
        section=section,
        offered=[job.name for job in fitting or jobs][:_JOBS_OFFERED],
        fitting=len(fitting),
        total=len(fitting or jobs),
        hint="" if fitting else suggestion(text, [job.name for job in jobs]),
        **await _form(request, search),
    )


async def _counts(
    request: Request, search: Search, job: JobInfo | None, first_page: Finding[RunPage] | None
) -> Counts:
    """The supervisor keeps counts by job. Others are counted only once the page's own runs are found."""
    status = await leader_status(client_of(request))
    if search.filters.keys() <= {"job", "state"}:
        return Counts(job.runs if job else status.runs)
    if first_page:
        is_all = first_page.value.cursor is None and search.selector.state is None
        if is_all or not first_page.is_done:
            return Counts(Counter(run.state for run in first_page.value.runs), is_all)
    counted = await search.counts()
    return Counts(counted.value, counted.is_done, counted.as_of)


ROUTES = [Route("/runs", runs), Route("/failures", failures), *run.ROUTES]
