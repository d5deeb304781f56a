"""The buttons post to these actions. Each answers with a sentence, and perhaps a page to go to."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from sched_jobs import AsyncClient
from sched_protocol.errors import InvalidRequest, Refused
from sched_protocol.limits import MIB
from sched_protocol.requests import Action
from sched_protocol.text import plural, printable
from sched_supervisor.formatting import PAST_TENSE
from sched_supervisor.web.queries import FILTERS, client_of, run_id

_REQUIRED_STATE = {"cancel": "queued or running", "retry": "failed or cancelled", "delete": "not running"}


async def run_action(request: Request) -> Response:
    action = _ACTIONS.get(request.path_params["action"])
    if action is None:
        raise HTTPException(404)
    try:
        # What a button names comes in the address; what was ticked or typed, in the body.
        return await action(client_of(request), request.query_params, QueryParams(await _body(request)))
    except ValueError as error:  # the client's own checks
        raise InvalidRequest(str(error)) from None


def _done(message: str, location: str | None = None) -> Response:
    return JSONResponse({"message": printable(message), "location": location})


async def _body(request: Request) -> bytes:
    """The body is counted as it arrives, since a request need not declare its length."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MIB:
            raise HTTPException(413, "The request is larger than 1 MiB")
    return bytes(body)


async def _change(action: Action, client: AsyncClient, query: QueryParams, form: QueryParams) -> Response:
    change = getattr(client, action)
    if query.get("state"):
        count = await change(**{name: query[name] for name in FILTERS if query.get(name)})
    elif ids := query.getlist("run") or form.getlist("run"):
        count = await change([run_id(text) for text in ids])
    else:
        raise InvalidRequest("Select some runs, or name a state.")
    if not count:
        return _done(f"Nothing to {action}: that takes a run that is {_REQUIRED_STATE[action]}.")
    gone = action == "delete" and "run" in query
    return _done(f"{PAST_TENSE[action]} {plural(count, 'run')}.", "/runs" if gone else None)


async def _set_paused(paused: bool, client: AsyncClient, query: QueryParams, form: QueryParams) -> Response:
    verb, switch = ("Paused", client.pause) if paused else ("Resumed", client.resume)
    if "everything" in query:
        await switch()
        return _done(f"{verb} everything.")
    if queue := query.get("queue"):
        await switch(queue=queue)
        return _done(f"{verb} queue {queue}.")
    jobs = _jobs(query, form)
    for job in jobs:
        await switch(job)
    return _done(f"{verb} {jobs[0] if len(jobs) == 1 else plural(len(jobs), 'job')}.")


async def _run_now(client: AsyncClient, query: QueryParams, form: QueryParams) -> Response:
    jobs = _jobs(query, form)
    call = _arguments(form.get("arguments", ""))
    runs = []
    refusals = []
    for job in jobs:
        try:
            runs += await client.enqueue_many(job, [call])
        except Refused as refusal:
            refusals.append(refusal)
    if refusals and not runs:
        raise refusals[0]
    if len(jobs) == 1:
        return _done(f"Queued run {runs[0].id}.", f"/runs/{runs[0].id}")
    rest = f" {plural(len(refusals), 'job')} refused: {refusals[0]}" if refusals else ""
    return _done(f"Queued {plural(len(runs), 'run')}.{rest}")


async def _run_again(client: AsyncClient, query: QueryParams, form: QueryParams) -> Response:
    old = await client.show(run_id(query.get("run", "")))
    client = client.using(queue=old.queue, priority=old.priority, limit_key=old.limit_key, meta=old.meta)
    run = await client.enqueue(old.job, *old.args, **old.kwargs)
    return _done(f"Queued run {run.id}.", f"/runs/{run.id}")


def _jobs(query: QueryParams, form: QueryParams) -> list[str]:
    jobs = query.getlist("job") or form.getlist("job")
    if not jobs or not all(jobs):
        raise InvalidRequest("Select some jobs.")
    return jobs


def _arguments(text: str) -> tuple[Any, ...] | dict[str, Any]:
    try:
        given = json.loads(text.strip() or "[]")
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"The arguments are not JSON: {error}") from None
    if not isinstance(given, list | dict):
        raise InvalidRequest('The arguments must be a JSON array, or an object such as {"name": "value"}.')
    return tuple(given) if isinstance(given, list) else given


_ACTIONS: dict[str, Callable[[AsyncClient, QueryParams, QueryParams], Awaitable[Response]]] = {
    "cancel": partial(_change, "cancel"),
    "retry": partial(_change, "retry"),
    "delete": partial(_change, "delete"),
    "pause": partial(_set_paused, True),
    "resume": partial(_set_paused, False),
    "run": _run_now,
    "again": _run_again,
}
