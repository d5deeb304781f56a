"""Templates and refusals become responses here."""

import re
import time
from functools import partial
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response

from sched_protocol.durations import format_duration
from sched_protocol.text import plural, printable
from sched_protocol.values import show, show_call
from sched_supervisor import formatting

from .arguments import fields_of
from .reader import prefix

_COMMAND_OR_RUN = re.compile(
    r"""`(sched (?:'[^']*'|"'"|[^`'"])*)`"""  # A name in it is quoted as for a shell, and may hold backticks.
    r"|(?:(?<=^Run )|(?<=\. Run )|(?<=[,:] run )|(?<= for run )|(?<= as run ))([0-9]+)\b"
)
_FORMS = "{0}", "<code>{0}</code>", '<a class="link" href="{1}/{0}">#{0}</a>'
"""These are for the text between the matches, and for each of the two groups."""


def url(path: str, **query: object) -> str:
    """Empty values are left out, but for `schedule`: the schedule in a job's code has the empty name."""
    given = [pair for pair in query.items() if pair[1] not in (None, "") or pair == ("schedule", "")]
    return prefix.get() + (f"{path}?{urlencode(given)}" if given else path)


def _as_text(value: object) -> object:
    """Escaping stops markup; this shows the characters that are invisible or reorder their neighbours."""
    return printable(value.replace("\r\n", "\n")) if type(value) is str else value


def _with_commands(sentence: str) -> Markup:
    """The supervisor's sentences have their commands in backticks, and name runs by id."""
    html = Markup()
    for index, part in enumerate(_COMMAND_OR_RUN.split(printable(sentence))):
        if part:
            html += Markup(_FORMS[index % len(_FORMS)]).format(part, url("/runs"))
    return html


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(url=url, fields_of=fields_of, between=formatting.between, now=time.time)
_templates.filters.update(
    commands=_with_commands,
    duration=formatting.duration,
    local=partial(formatting.local, form=formatting.WITH_ZONE),
    number=formatting.number,
    plural=plural,
    relative=formatting.relative,
    show=show,
    show_call=show_call,
    shown_state=formatting.shown_state,
    size=formatting.size,
    exact_duration=format_duration,
)


def page(template: str, code: int = 200, /, **context: Any) -> Response:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(context), code)


def refusal(request: Request, code: int, title: str, message: str, framed: bool = True) -> Response:
    """Answer in the form that the client reads: JSON for our scripts, a page for a browser, else a line."""
    accepted = request.headers.get("accept", "")
    if "application/json" in accepted:
        return JSONResponse({"message": printable(message)}, code)
    if "text/html" in accepted or is_refresh(request):
        kept = [(name, value) for name, value in request.query_params.multi_items() if name != "token"]
        return page("error" if framed else "gate", code, code=code, title=title, message=message, kept=kept)
    return PlainTextResponse(f"{title}: {printable(message)}\n", code)


def is_refresh(request: Request) -> bool:
    return "x-refresh" in request.headers
