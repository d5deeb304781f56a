"""A link may break, so a request is resent over it, for a bounded time and with one request id."""

import threading
import time
from time import monotonic
from typing import Any, Protocol

from msgspec.structs import replace

from sched_protocol.durations import format_duration
from sched_protocol.errors import InDoubt, StoreFailed, TryAgain, Unreachable
from sched_protocol.requests import LONG_POLL_SECONDS, Answer, Reload, Request
from sched_protocol.wire import decode_reply, encode_request, new_request_id

from .io import Waits, in_thread, on_loop, pause

_RELOAD_TIMEOUT = 3600.0
_LATE_POLL = 3.0
_SHORTEST_TRY = 1.0
_FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 0.2
_OLDEST_RESEND = 240.0
"""A supervisor may have forgotten an older request, so a client that was frozen or suspended gives it up."""
_BOOT_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
"""This clock goes on through a suspend, as CLOCK_MONOTONIC does on macOS."""

# Each request in flight takes a descriptor at both ends, and one `gather` can start thousands.
_REQUESTS_PER_LOOP = 32
_POLLS_PER_LOOP = 96
_CROWDED_POLL = 0.5


class NoReply(Exception):
    """A link brought no reply. `sent` tells whether the whole message may have reached the supervisor."""

    def __init__(self, cause: str, sent: bool) -> None:
        super().__init__(cause)
        self.sent = sent


class Link(Protocol):
    """A link carries bytes to a supervisor and back. Threads and loops share it, and it survives a fork."""

    address: str

    def exchange(self, message: bytes, deadline: float) -> Waits[bytes]:
        """Try once to get the reply by a monotonic deadline. Raise NoReply if another try may help."""


class RetryingTransport:
    """This transport reaches a supervisor in another process."""

    def __init__(self, link: Link, timeout: float) -> None:
        self._link = link
        self._timeout = timeout
        self._per_thread = threading.local()

    def request(self, request: Request[Answer]) -> Answer:
        return in_thread(self._deliver(request, monotonic()))

    async def arequest(self, request: Request[Answer]) -> Answer:
        import asyncio

        semaphores: _Semaphores | None = getattr(self._per_thread, "semaphores", None)
        if semaphores is None or semaphores.loop is not asyncio.get_running_loop():
            semaphores = self._per_thread.semaphores = _Semaphores()
        wait = _wait_of(request)
        if wait and semaphores.polls.locked():
            await asyncio.sleep(min(wait, _CROWDED_POLL))
            request = replace(request, wait=0)
            wait = 0
        start = monotonic()
        async with semaphores.polls if wait else semaphores.requests:
            return await on_loop(self._deliver(request, start))

    def _deliver(self, request: Request[Answer], start: float) -> Waits[Answer]:
        request_id = new_request_id()
        message = encode_request(request_id, request)
        deadline = start + self._time_for(request)
        one_try = _RELOAD_TIMEOUT if type(request) is Reload else min(_SHORTEST_TRY, self._timeout)
        in_doubt = False
        delay = 0.0
        forgotten_at = time.clock_gettime(_BOOT_CLOCK) + _OLDEST_RESEND
        while True:
            try:
                reply = yield from self._link.exchange(message, max(deadline, monotonic() + one_try))
                return decode_reply(reply).answer_to(request)
            except NoReply as lost:
                cause = str(lost)
                in_doubt = in_doubt or lost.sent
            except InDoubt as refusal:
                cause = str(refusal)
                in_doubt = True
            except TryAgain as refusal:
                cause = str(refusal)
                # A crowded supervisor turns polls away, and gains nothing if they come straight back.
                delay = max(delay, min(_wait_of(request), _CROWDED_POLL))
            except StoreFailed as refusal:
                if not (in_doubt and request.once):  # A failing store may hide an earlier try's effect.
                    raise
                cause = str(refusal)
            now = monotonic()
            deadline = min(deadline, now + self._timeout)
            if now >= deadline:
                raise self._unreachable(request, now - start, cause, in_doubt)
            if _wait_of(request):
                # What is left of the time is for getting through. The caller polls again.
                message = encode_request(request_id, replace(request, wait=0))
            yield pause(min(delay, deadline - now))
            if in_doubt and request.once and time.clock_gettime(_BOOT_CLOCK) >= forgotten_at:
                raise self._unreachable(request, monotonic() - start, cause, in_doubt)
            delay = min(2 * delay or _FIRST_PAUSE, _LONGEST_PAUSE)

    def _time_for(self, request: Request[Any]) -> float:
        wait = _wait_of(request)
        # A short poll is the end of the caller's own timeout, which an outage should not stretch far.
        return wait + (min(self._timeout, _LATE_POLL) if 0 < wait < LONG_POLL_SECONDS else self._timeout)

    def _unreachable(self, request: Request[Any], waited: float, cause: str, in_doubt: bool) -> Unreachable:
        length = format_duration(round(waited, 1))
        text = f"No supervisor answered at {self._link.address} within {length}: {cause}."
        if not (request.once or request.admin):
            return Unreachable(text)
        effect = "was sent, and may have taken effect" if in_doubt else "had no effect"
        return Unreachable(f"{text} The request {effect}.", may_have_landed=in_doubt)


class _Semaphores:
    """These bound a loop's requests. Polls have their own, so that they never hold up an enqueue."""

    def __init__(self) -> None:
        from asyncio import Semaphore, get_running_loop

        self.loop = get_running_loop()
        self.requests = Semaphore(_REQUESTS_PER_LOOP)
        self.polls = Semaphore(_POLLS_PER_LOOP)


def _wait_of(request: Request[Any]) -> float:
    return getattr(request, "wait", 0)
