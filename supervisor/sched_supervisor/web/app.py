"""The application maps paths to routes, and errors to responses."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from sched_jobs import AsyncClient
from sched_jobs.transport import to
from sched_protocol.errors import Forbidden, SchedError, StoreFailed, UnknownJob, UnknownRun, Unreachable

from .auth import Access, AuthMiddleware
from .reader import ReaderMiddleware
from .rendering import refusal
from .routes import actions, events, metrics, pages, runs

_TIMEOUT_SECONDS = 5
_REFUSALS: dict[type[Exception], tuple[int, str]] = {
    UnknownJob: (404, "No such job"),
    UnknownRun: (404, "No such run"),
    Forbidden: (403, "Not allowed"),
    StoreFailed: (503, "The store cannot be written"),
    Unreachable: (503, "The supervisor does not answer"),
}
_ROUTES = [
    *pages.ROUTES,
    *runs.ROUTES,
    *actions.ROUTES,
    Route("/events", events.events),
    Route("/metrics", metrics.metrics),
    Mount("/static", StaticFiles(packages=[(__package__, "static")])),
]


def build_app(address: str, access: Access, prefix: str = "") -> ASGIApp:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, object]]:
        transport = to(address, _TIMEOUT_SECONDS)
        yield {"client": AsyncClient(transport), "transport": transport}

    handlers = dict.fromkeys((SchedError, HTTPException, Exception), _error_response)
    app = Starlette(routes=_ROUTES, exception_handlers=handlers, lifespan=lifespan)
    return ReaderMiddleware(AuthMiddleware(app, access), _ROUTES, prefix)


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, SchedError):
        code, title = _REFUSALS.get(type(error), (400, "That cannot be done"))
        return refusal(request, code, title, str(error))
    if isinstance(error, HTTPException):
        message = "There is no page at this address." if error.status_code == 404 else f"{error.detail}."
        response = refusal(request, error.status_code, error.detail.capitalize(), message)
        response.headers.update(error.headers or {})
        return response
    return refusal(request, 500, "The dashboard met an error", "The supervisor's log has the traceback.")
