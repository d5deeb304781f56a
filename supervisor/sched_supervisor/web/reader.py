"""Each request is answered in its reader's time zone, and under the path prefix at which they reached us."""

import re
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from datetime import tzinfo
from urllib.parse import unquote

from starlette.requests import HTTPConnection
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Receive, Scope, Send

from sched_protocol.schedules.zones import zone
from sched_protocol.text import quoted
from sched_supervisor.formatting import reader_zone

prefix = ContextVar("prefix", default="")
"""It is empty, or begins with a slash and does not end with one."""
_PREFIX = re.compile(r"(?:/(?!\.\.?(?:/|$))[A-Za-z0-9._~-]+)*")


def read_prefix(text: str) -> str:
    """Only plain path segments pass, as the prefix goes into links, redirects and cookies."""
    path = f"/{text.strip().strip('/')}".removesuffix("/")
    if not _PREFIX.fullmatch(path):
        raise ValueError(f"SCHED_WEB_PREFIX must be a plain path, such as /sched, not {quoted(text)}")
    return path


class ReaderMiddleware:
    def __init__(self, app: ASGIApp, routes: Sequence[BaseRoute], default_prefix: str) -> None:
        self._app = app
        self._routes = routes
        self._default_prefix = default_prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            request = HTTPConnection(scope)
            root = self._default_prefix or _forwarded_prefix(request)
            prefix.set(root)
            reader_zone.set(_zone_of(request))
            scope = {**scope, "path": self._own_path(scope, root)}
        await self._app(scope, receive, send)

    def _own_path(self, scope: Scope, root: str) -> str:
        """A proxy may have taken the prefix off or not, and a prefix such as /jobs is also a page of ours."""
        path: str = scope["path"]
        if not root or not f"{path}/".startswith(f"{root}/"):
            return path
        is_ours = any(route.matches(scope)[0] != Match.NONE for route in self._routes)
        return path if is_ours else path.removeprefix(root) or "/"


def _forwarded_prefix(request: HTTPConnection) -> str:
    """Any peer is believed, as a lie only spoils the liar's own links."""
    with suppress(ValueError):
        return read_prefix(request.headers.get("x-forwarded-prefix", ""))
    return ""


def _zone_of(request: HTTPConnection) -> tzinfo | None:
    """Our pages put the browser's zone in a cookie."""
    if name := request.cookies.get("sched_zone"):
        with suppress(ValueError):
            return zone(unquote(name))
    return None
