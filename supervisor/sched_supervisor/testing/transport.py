"""The virtual transport takes a test's requests into its engine. A wait makes virtual time pass."""

import sys
from collections.abc import Callable
from math import inf
from typing import Any

from msgspec.structs import replace

from sched_jobs import Client
from sched_jobs.define.registry import HookView
from sched_protocol.durations import DAY
from sched_protocol.requests import LONG_POLL_SECONDS, Answer, GetRun, Request
from sched_supervisor.inprocess.engine import InProcessEngine
from sched_supervisor.inprocess.transport import post

from .prospects import Prospects

_LONGEST_WAIT = DAY
"""Else a wait with no timeout, for something that never comes, would never end."""
_GAVE_UP = "A day of virtual time has passed in this wait, with no end in sight."
_ADVICE = "For longer, use sched.advance()."

Wait = Callable[[float, Callable[[], bool], int | None], None]
"""It runs jobs for this long or until the function says so. The last argument is the awaited run."""


class VirtualTransport:
    longest_poll = inf
    """It is told the whole of a timeout, so that the clock can jump."""

    def __init__(
        self, engine: InProcessEngine, prepare: Callable[[Request[Any]], None], wait: Wait, hooks: HookView
    ) -> None:
        self.hooks = hooks
        """Only these `@on_enqueue` hooks are called for its enqueues."""
        self._engine = engine
        self._prepare = prepare
        self._wait = wait
        self._waited = 0.0

    def monotonic(self) -> float:
        return self._engine.now.monotonic

    def time(self) -> float:
        return self._engine.now.wall

    def request(self, request: Request[Answer]) -> Answer:
        __tracebackhide__ = True
        self._prepare(request)
        if not (wait := getattr(request, "wait", 0)):
            return post(self._engine, request).get_nowait().answer_to(request)
        if (run := request.run if isinstance(request, GetRun) else None) is None:
            return self._poll(request, min(wait, LONG_POLL_SECONDS))
        self._wait_for_run(run, wait)
        return self.request(replace(request, wait=0))

    def _wait_for_run(self, run: int, timeout: float) -> None:
        """Without a timeout, it goes on for a day past each time that a run is known to wait for."""
        __tracebackhide__ = True
        prospects = Prospects(Client(self))
        length = _LONGEST_WAIT if timeout == inf else timeout
        while self._engine.is_unfinished(run):
            self._wait(length, lambda: not self._engine.is_unfinished(run), run)
            if timeout < inf or not self._engine.is_unfinished(run):
                return
            if (next_time := prospects.next_time(self.time())) is None:
                raise TimeoutError(f"{_GAVE_UP} {prospects.describe(run)} {_ADVICE}")
            length = next_time - self.time() + _LONGEST_WAIT

    def _poll(self, request: Request[Answer], wait: float) -> Answer:
        __tracebackhide__ = True
        replies = post(self._engine, replace(request, wait=wait))
        began = self.monotonic()
        self._wait(wait, lambda: not replies.empty(), None)
        if replies.empty():
            replies = post(self._engine, replace(request, wait=0))
        answer = replies.get_nowait().answer_to(request)
        has_report = getattr(answer, "finished", False) or getattr(answer, "events", None)
        self._waited = self._waited + wait if self.monotonic() - began >= wait and not has_report else 0.0
        if self._waited > _LONGEST_WAIT:
            self._waited = 0.0
            raise TimeoutError(f"{_GAVE_UP} {_ADVICE}")
        return answer

    async def arequest(self, request: Request[Answer]) -> Answer:
        if getattr(request, "wait", 0) and "django.db" in sys.modules:
            from asgiref.sync import sync_to_async

            # The wait runs jobs, and Django lets them query only on the test's sync thread.
            return await sync_to_async(self.request)(request)
        return self.request(request)
