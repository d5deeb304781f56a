"""The virtual transport takes a test's requests into its engine. A wait makes virtual time pass."""

import sys
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from sched_jobs.define.registry import HookView
from sched_protocol.durations import DAY
from sched_protocol.requests import Answer, GetRun, Request
from sched_supervisor.inprocess.engine import InProcessEngine
from sched_supervisor.inprocess.transport import post

_LONGEST_WAIT = DAY
"""Else a wait with no timeout, for something that never comes, would never end."""

Wait = Callable[[float, Callable[[], bool], int | None], None]
"""It runs jobs for this long or until the function says so. The last argument is the awaited run."""


class VirtualTransport:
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
        replies = post(self._engine, request)
        if not (wait := getattr(request, "wait", 0)):
            return replies.get_nowait().answer_to(request)
        began = self.monotonic()
        self._wait(wait, lambda: not replies.empty(), request.run if isinstance(request, GetRun) else None)
        if replies.empty():
            replies = post(self._engine, replace(request, wait=0))
        answer = replies.get_nowait().answer_to(request)
        has_report = getattr(answer, "finished", False) or getattr(answer, "events", None)
        self._waited = self._waited + wait if self.monotonic() - began >= wait and not has_report else 0.0
        if self._waited > _LONGEST_WAIT:
            self._waited = 0.0
            raise TimeoutError(
                "A day of virtual time has passed in this wait. For longer, use sched.advance()."
            )
        return answer

    async def arequest(self, request: Request[Answer]) -> Answer:
        if getattr(request, "wait", 0) and "django.db" in sys.modules:
            from asgiref.sync import sync_to_async

            # The wait runs jobs, and Django lets them query only on the test's sync thread.
            return await sync_to_async(self.request)(request)
        return self.request(request)
