"""An order is one press of a button. However often it is sent, it has one effect."""

import hashlib
import itertools
import re
import time
from typing import Literal, NamedTuple

from starlette.datastructures import QueryParams

from sched_jobs import AsyncClient
from sched_jobs.net.retry import OLDEST_RESEND, RetryingTransport
from sched_protocol.errors import InvalidRequest
from sched_protocol.requests import Answer, ChangeRuns, Request
from sched_protocol.wire import new_request_id, time_of

_KEY = re.compile(r"([0-9]{1,13})-(\w{8,64})")
"""Our pages give each order the dashboard's time in milliseconds, and a random part."""


class Order(NamedTuple):
    client: AsyncClient
    query: QueryParams
    """It has what the button names."""
    form: QueryParams
    """It has what was ticked or typed."""

    def named(self, field: str) -> list[str]:
        return self.query.getlist(field) or self.form.getlist(field)

    def jobs(self) -> list[str]:
        if not (jobs := self.named("job")) or not all(jobs):
            raise InvalidRequest("Select some jobs.")
        return [*dict.fromkeys(jobs)]


class Outcome(NamedTuple):
    message: str
    tone: Literal["good", "warn"] = "good"
    """It warns if less was done than was asked for."""
    location: str | None = None


class OrderTransport:
    """The ids of an order's changes follow from its key, so a resend gets the answers that the store kept.

    It leaves nothing in an inbox, as the person who waits must be told what happened.
    """

    def __init__(self, transport: RetryingTransport, key: str | None) -> None:
        self._transport = transport
        self._first_id = new_request_id() if key is None else _read_key(key)
        self._numbers = itertools.count()

    def request(self, request: Request[Answer]) -> Answer:
        raise NotImplementedError

    async def arequest(self, request: Request[Answer]) -> Answer:
        if not request.once or (isinstance(request, ChangeRuns) and request.dry_run):
            return await self._transport.arequest(request)
        rest = hashlib.sha256(self._first_id + next(self._numbers).to_bytes(8)).digest()
        return await self._transport.arequest(request, self._first_id[:8] + rest[:8])


def _read_key(key: str) -> bytes:
    if not (match := _KEY.fullmatch(key)):
        raise InvalidRequest("once must be a time in milliseconds, a dash and 8 to 64 letters or digits.")
    first_id = (int(match[1]) * 10**6).to_bytes(8) + match[2].encode()
    if abs(time.time() - time_of(first_id)) > OLDEST_RESEND:
        raise InvalidRequest(
            "This came too late to tell whether it was done before, so it was not done now."
            " Check the page, and press the button again if you need to."
        )
    return first_id
