"""Takes a test's requests into its engine. A request that waits makes virtual time pass."""

from collections.abc import Callable

from sched_protocol.durations import DAY
from sched_protocol.requests import Answer, GetRun, Request
from sched_supervisor.inprocess.engine import InProcessEngine
from sched_supervisor.inprocess.transport import ask, post

_LONGEST_WAIT = DAY
"""Else a wait with no timeout, for something that never comes, would never end."""

Wait = Callable[[float, Callable[[], bool], int | None], None]
"""Runs jobs for this long or until the function says so, given the run that is waited for."""


class VirtualTransport:
    def __init__(self, engine: InProcessEngine, prepare: Callable[[], None], wait: Wait) -> None:
        self._engine = engine
        self._prepare = prepare
        self._wait = wait
        self._in_vain = 0.0

    def monotonic(self) -> float:
        return self._engine.now.monotonic

    def time(self) -> float:
        return self._engine.now.wall

    def request(self, request: Request[Answer]) -> Answer:
        __tracebackhide__ = True
        self._prepare()
        if not (wait := getattr(request, "wait", 0)):
            return ask(self._engine, request)
        replies = post(self._engine, request)
        began = self.monotonic()
        self._wait(wait, lambda: not replies.empty(), request.run if isinstance(request, GetRun) else None)
        answer = ask(self._engine, request) if replies.empty() else replies.get().answer_to(request)
        fruitless = self.monotonic() - began >= wait and not getattr(answer, "finished", False)
        self._in_vain = self._in_vain + wait if fruitless and not getattr(answer, "events", None) else 0.0
        if self._in_vain > _LONGEST_WAIT:
            self._in_vain = 0.0
            raise TimeoutError(
                "A day of virtual time has passed in this wait. For longer, use sched.advance()."
            )
        return answer

    async def arequest(self, request: Request[Answer]) -> Answer:
        return self.request(request)
