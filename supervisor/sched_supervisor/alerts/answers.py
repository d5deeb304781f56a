"""Apprise says only whether all went well, so the answers that it gets over HTTP and SMTP are noted here.

Only codes and the names of errors are kept: a server's words and an error's text may quote the URL.
"""

import smtplib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from http.client import responses
from typing import Any, Literal, NamedTuple

import requests

Verdict = Literal["taken", "refused", "unavailable", "unclear"]
"""A refusal is for good. It is unclear whether the service or the message is at fault in an HTTP 500."""

_TRY_LATER = (408, 423, 425, 429)


class Answer(NamedTuple):
    verdict: Verdict
    cause: str = ""
    address: str = ""
    """It may hold secrets, and is only compared."""
    retry_after: float = 0.0


_answers: ContextVar[list[Answer]] = ContextVar("answers")
"""Apprise carries the context into the threads that it sends from."""


@contextmanager
def noted_answers() -> Iterator[list[Answer]]:
    _wrap_libraries()
    answers: list[Answer] = []
    token = _answers.set(answers)
    try:
        yield answers
    finally:
        _answers.reset(token)


@cache
def _wrap_libraries() -> None:
    _wrap(requests.Session, "request", _of_response)
    _wrap(smtplib.SMTP, "sendmail", lambda _: Answer("taken", address="smtp"))
    for step in "connect", "starttls", "login":
        _wrap(smtplib.SMTP, step, lambda _: None)


def _wrap(owner: type, name: str, read: Callable[[Any], Answer | None]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def noting(*args: Any, **kwargs: Any) -> Any:
        try:
            result = original(*args, **kwargs)
        except OSError as error:  # The errors of both libraries derive from it.
            _answers.get([]).append(_of_error(error))
            raise
        if answer := read(result):
            _answers.get([]).append(answer)
        return result

    setattr(owner, name, noting)


def _of_response(response: requests.Response) -> Answer:
    status = response.status_code
    verdict: Verdict = "refused"
    if status < 300:
        verdict = "taken"
    elif status == 500:
        verdict = "unclear"
    elif status > 500 or status in _TRY_LATER:
        verdict = "unavailable"
    wait = response.headers.get("Retry-After", "")
    cause = f"HTTP {status} {responses.get(status, '')}".strip()
    return Answer(verdict, cause, response.url, float(wait) if wait.isdecimal() else 0.0)


def _of_error(error: OSError) -> Answer:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        code = min(code for code, _ in error.recipients.values())
    elif isinstance(error, smtplib.SMTPResponseException):
        code = error.smtp_code
    else:
        request = getattr(error, "request", None)
        return Answer("unavailable", type(error).__name__, getattr(request, "url", ""))
    return Answer("refused" if code >= 500 else "unavailable", f"SMTP {code}", "smtp")
