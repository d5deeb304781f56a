"""A request needs a known Host and the token. A change must also come from our own pages or a script."""

import hmac
import re
import socket
from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import unquote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .reader import prefix
from .rendering import refusal

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::([0-9]{1,5}))?")
_LINK = re.compile(r"[?&]token=([^&#\s]+)")
_FORWARDED_OVER_TLS = {
    "x-forwarded-proto": re.compile(r"https\b"),
    "x-forwarded-scheme": re.compile(r"https\b"),
    "x-forwarded-ssl": re.compile(r"on\b"),
    "forwarded": re.compile(r'([^,]*;)?\s*proto="?https\b'),
}
"""Proxies say in these ways that the browser uses TLS. Of a list, the first entry is the browser's."""


class Access:
    def __init__(self, token: str, address: str, port: int, names: Iterable[str]) -> None:
        if not token.strip():
            raise ValueError("SCHED_WEB_TOKEN is empty, and the dashboard always needs a token")
        self.token = token.strip()
        self._port = port
        self.session = hmac.new(_encode(self.token), b"session", "sha256").hexdigest()
        self._loopback = ip_address(address).is_loopback
        names = ["localhost", *names] if self._loopback else ["localhost", socket.gethostname(), *names]
        self._names = {_host_name(name.strip()) for name in names} - {""}

    def allows_host(self, host: str) -> bool:
        """A page elsewhere can point a name of its own at this machine, but not an address."""
        name = _host_name(host)
        try:
            return name in self._names or ip_address(name).is_loopback or not self._loopback
        except ValueError:
            return False

    def cookie(self, request: Request) -> str:
        """It does not hold the token."""
        secure = "; Secure" if _came_over_tls(request) else ""
        path = prefix.get() or "/"
        return f"{self.cookie_name(request)}={self.session}; Path={path}; HttpOnly; SameSite=Lax{secure}"

    def cookie_name(self, request: Request) -> str:
        """Browsers share cookies between a host's ports, so each port and each prefix has its own."""
        host = _HOST.fullmatch(request.headers["host"].lower())
        return f"sched_{host[3] if host and host[3] else self._port}{prefix.get().replace('/', '_')}"

    def accepts(self, typed: str) -> bool:
        """It may be the token or a link that has it. In an address, a token's plus signs arrive as spaces."""
        forms = [typed.strip(), typed.replace(" ", "+"), *map(unquote, _LINK.findall(typed))]
        return any(_same(form, self.token) for form in forms)


class AuthMiddleware:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        access = self._access
        token_in_url = access.accepts(request.query_params.get("token", ""))

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["Cache-Control"] = "no-cache" if _is_static(request) else "no-store"
                if location := headers.get("location"):  # Only the browser knows a proxy's scheme and port.
                    headers["Location"] = _relative(location, request)
                if token_in_url and app is self._app:
                    headers.append("Set-Cookie", access.cookie(request))
            await send(message)

        app = self._refuse(request, token_in_url) or self._app
        await app(scope, receive, send_with_headers)

    def _refuse(self, request: Request, token_in_url: bool) -> Response | None:
        access = self._access
        if not access.allows_host(request.headers.get("host", "")):
            text = "The dashboard does not answer to this host name. To allow it, list it in SCHED_WEB_HOSTS."
            return refusal(request, 400, "Unknown host", text, framed=False)
        if _is_static(request):
            return None  # the page that asks for the token needs its styles
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        has_token = token_in_url or (scheme.lower() == "bearer" and _same(bearer.strip(), access.token))
        if not has_token and not any(_same(value, access.session) for value in request.cookies.values()):
            return _ask_for_token(request, access, was_given=bool(bearer) or "token" in request.query_params)
        if request.method not in ("GET", "HEAD") and not _is_same_origin(request, access, has_token):
            text = "Changes are taken only from the dashboard's own pages, or with a Bearer token."
            return refusal(request, 403, "Cross-site request refused", text, framed=False)
        return None


def _ask_for_token(request: Request, access: Access, was_given: bool) -> Response:
    title = "Token needed"
    text = "Open the link in the supervisor's log, or paste it or its token here."
    if was_given or access.cookie_name(request) in request.cookies:
        title = "Wrong token" if was_given else "The token has changed"
        text = f"Each restart of the supervisor makes a new token, unless SCHED_WEB_TOKEN is set. {text}"
    response = refusal(request, 401, title, text, framed=False)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _relative(location: str, request: Request) -> str:
    """Starlette's own redirects are absolute, and lack the prefix."""
    origin = str(request.base_url).removesuffix("/")
    return prefix.get() + location.removeprefix(origin) if location.startswith(origin) else location


def _is_same_origin(request: Request, access: Access, has_token: bool) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    if origin := request.headers.get("origin"):  # Over plain HTTP, browsers send only this.
        host = origin.partition("://")[2].lower()
        # A proxy may have changed Host, so our pages add a header. A browser lets a page of another origin
        # add it only if a preflight request allows that, and we allow none.
        is_marked = "x-sched-page" in request.headers and access.allows_host(host)
        return is_marked or host == request.headers["host"].lower()
    return has_token  # not a browser, so the cookie proves nothing


def _came_over_tls(request: Request) -> bool:
    """Any peer is believed, as a lie only makes the liar's own cookie stricter."""
    headers = request.headers
    return any(sign.match(headers.get(name, "").lower()) for name, sign in _FORWARDED_OVER_TLS.items())


def _is_static(request: Request) -> bool:
    return str(request.scope["path"]).startswith("/static/")


def _host_name(host: str) -> str:
    match = _HOST.fullmatch(host.lower())
    return match[1] or match[2] if match else ""


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(_encode(given), _encode(secret))


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
