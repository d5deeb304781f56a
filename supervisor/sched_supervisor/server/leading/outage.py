"""While the store is silent or has failed, the leader still serves probes, stops and cancels."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from sched_protocol import requests
from sched_protocol.errors import InDoubt
from sched_protocol.pool.messages import Cancel
from sched_protocol.records import Problem
from sched_protocol.wire import Reply
from sched_supervisor.core.model import RunRecord
from sched_supervisor.engine import EngineState, IncomingRequest
from sched_supervisor.server.blocking import BlockingCalls
from sched_supervisor.server.listeners.services import answer

from .commands import CommandRouter

_KEPT_CANCELS = 1000
_SERVED = frozenset({requests.GetStatus, requests.ListProblems, requests.Stop, requests.ChangeRuns})


class Outage:
    """This answers in an outage. It may run on another thread in mid-turn, so it only reads the engine."""

    def __init__(
        self, state: EngineState, blocking: BlockingCalls, router: CommandRouter, stop: Callable[[], None]
    ) -> None:
        self._state = state
        self._blocking = blocking
        self._router = router
        self._stop = stop
        self._status = state.status()
        self._stopped: dict[bytes, frozenset[int]] = {}
        """The runs that cancels have stopped go by request id, as one may be sent again before its commit."""

    @property
    def cause(self) -> str | None:
        """It is None while there is no outage."""
        store_error = self._state.store_error
        return str(store_error) if store_error else self._blocking.silence

    def note_status(self) -> None:
        """Call this between turns."""
        self._status = self._state.status()

    def serve(self, incoming: IncomingRequest) -> bool:
        """Returns whether it has been answered. Any other request still needs its turn."""
        if type(incoming.request) not in _SERVED:
            return False
        incoming.stopped = self._stopped.get(incoming.request_id, incoming.stopped)
        if (cause := self.cause) is None:
            return False
        match incoming.request:
            case requests.GetStatus():
                ready = self._status.ready and not self._blocking.is_stalled
                answer(incoming, replace(self._status, ready=ready, stopping=self._state.stopping))
            case requests.ListProblems():
                answer(incoming, [Problem("store", "store", cause)])
            case requests.Stop():
                self._stop()
                answer(incoming, None)
            case requests.ChangeRuns(action="cancel", dry_run=False):
                self._stop_runs(incoming, incoming.request)
                return False
            case _:
                return False
        return True

    def amend(self, reply: Reply) -> Reply:
        """A refusal says that a request had no effect, which is untrue of a cancel that has stopped a run."""
        if reply.refusal and reply.request_id in self._stopped and self._state.store_error:
            return Reply.refusing(reply.request_id, InDoubt(reply.refusal[1]))
        return reply

    def _stop_runs(self, incoming: IncomingRequest, request: requests.ChangeRuns) -> None:
        """The core may be a turn ahead of the store. A pool ignores a cancel of what it does not hold."""
        cancels: defaultdict[str, list[Cancel]] = defaultdict(list)
        catalog = self._state.core.catalog
        for worker in self._state.core.workers.by_id.copy().values():  # A copy is atomic.
            for run in worker.runs.copy().values():
                # A workflow learns of a cancel from its log, or it could not clean up.
                if _selects(request, run) and not (run.id in incoming.stopped or catalog.is_workflow(run)):
                    cancels[worker.pool].append(Cancel(worker.id, run.id, run.attempts))
        for pool, commands in cancels.items():
            self._router.cancel(pool, commands)
            incoming.stopped |= {command.run for command in commands}
            self._stopped[incoming.request_id] = incoming.stopped
        if len(self._stopped) > _KEPT_CANCELS:
            del self._stopped[next(iter(self._stopped))]


def _selects(request: requests.ChangeRuns, run: RunRecord) -> bool:
    selector = request.selector
    return (
        # Only the store can test these.
        {selector.since, selector.search, selector.error_group, selector.waiting} == {None}
        and (selector.ids is None or run.id in selector.ids)
        and selector.job in (None, run.job)
        and selector.queue in (None, run.queue)
        and selector.limit_key in (None, run.limit_key)
        and selector.schedule in (None, run.schedule)
        and selector.parent in (None, run.workflow)
        and selector.state in (None, "running")
        and (request.before is None or run.id < request.before)
    )
