"""This route lists the schedules, a page at a time."""

import time
from typing import Literal

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sched_jobs import AsyncClient
from sched_protocol.jobs import Name, ScheduleName
from sched_protocol.records import ScheduleInfo
from sched_protocol.requests import FindSchedules, SchedulePage, SearchText
from sched_supervisor.web.queries import SEARCH_SECONDS, checked, choice, client_of, fetch_outlooks
from sched_supervisor.web.rendering import page

_SCHEDULES_A_PAGE = 50
_VIEWS: dict[str, Literal["failing", "paused"] | None] = {
    "all": None,
    "failing": "failing",
    "paused": "paused",
}


async def schedules(request: Request) -> Response:
    client = client_of(request)
    query = request.query_params
    view, only = choice(request, "state", _VIEWS, "all")
    job, search = query.get("job") or None, query.get("search", "").strip() or None
    name = query.get("schedule") if job else None
    after = query.get("after_job", ""), query.get("after", "")
    find = FindSchedules(
        job=checked(job, Name | None, "job"),
        search=checked(search, SearchText | None, "search"),
        only=only,
        after=checked(after, tuple[ScheduleName, ScheduleName], "after"),
        names=None if name is None else (checked(name, ScheduleName, "schedule"),),
    )
    found = await _find(client, find)
    jobs = {each.name: each for each in await client.jobs()}
    return page(
        "schedules",
        # A job may have been renamed between the two requests.
        rows=[(jobs[schedule.job], schedule) for schedule in found.schedules if schedule.job in jobs],
        cursor=found.cursor,
        is_first_page=not any(after),
        jobs=[each for each in jobs.values() if each.schedules or each.name == job],
        outlooks=await fetch_outlooks(client),
        filters={"job": job, "search": search, "schedule": name},
        view=view,
        views=_VIEWS,
    )


async def _find(client: AsyncClient, request: FindSchedules) -> SchedulePage:
    """A search for something rare stops after a second, with a cursor to go on from."""
    found: list[ScheduleInfo] = []
    deadline = time.monotonic() + SEARCH_SECONDS
    while True:
        # One more than fits tells whether there is a next page.
        chunk = await client.request(replace(request, limit=_SCHEDULES_A_PAGE + 1 - len(found)))
        found += chunk.schedules
        if len(found) > _SCHEDULES_A_PAGE:
            return SchedulePage(found[:-1], (found[-2].job, found[-2].name))
        if chunk.cursor is None or time.monotonic() > deadline:
            return SchedulePage(found, chunk.cursor)
        request = replace(request, after=chunk.cursor)


ROUTES = [Route("/schedules", schedules)]
