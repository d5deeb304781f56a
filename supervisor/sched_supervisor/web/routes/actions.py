"""The buttons post to these routes. An action answers with a sentence, and perhaps a page to go to."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import get_args

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sched_jobs import AsyncClient
from sched_protocol.errors import InvalidRequest
from sched_protocol.limits import MIB
from sched_protocol.requests import Action
from sched_protocol.text import printable
from sched_supervisor.web import scans
from sched_supervisor.web.actions import changes, enqueues, pauses
from sched_supervisor.web.actions.orders import Order, OrderTransport, Outcome

Handlers = Mapping[str, Callable[[Order], Awaitable[Outcome | changes.Question]]]

_QUESTIONS: Handlers = {action: partial(changes.ask, action) for action in get_args(Action)}
_ACTIONS: Handlers = {
    **{action: partial(changes.change, action) for action in get_args(Action)},
    "pause": partial(pauses.set_paused, True),
    "resume": partial(pauses.set_paused, False),
    "run": enqueues.run_now,
    "again": enqueues.run_again,
    "send": enqueues.send_message,
}


async def _serve(handlers: Handlers, request: Request) -> Response:
    if (handler := handlers.get(request.path_params["action"])) is None:
        raise HTTPException(404)
    if "text/html" in request.headers.get("accept", ""):  # The browser sent the form, and nobody was asked.
        raise InvalidRequest("Nothing was done, as the buttons need the page's JavaScript.")
    form = QueryParams(await _body(request))
    client = AsyncClient(OrderTransport(request.state.transport, form.get("once")))
    try:
        answer = await handler(Order(client, request.query_params, form))
    except ValueError as error:  # the client's own checks
        raise InvalidRequest(str(error)) from None
    finally:
        if handlers is _ACTIONS:  # One that failed may have done a part.
            scans.forget()
    return JSONResponse({name: text and printable(text) for name, text in answer._asdict().items()})


async def _body(request: Request) -> bytes:
    """The body is counted as it arrives, since a request need not declare its length."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MIB:
            raise HTTPException(413, "The request is larger than 1 MiB")
    return bytes(body)


ROUTES = [
    Route("/questions/{action}", partial(_serve, _QUESTIONS), methods=["POST"]),
    Route("/actions/{action}", partial(_serve, _ACTIONS), methods=["POST"]),
]
