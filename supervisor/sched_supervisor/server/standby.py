"""A standby is a supervisor that does not lead. It tries for the store, and answers only about itself."""

import logging
import os
from time import time

from sched_protocol import requests
from sched_protocol.errors import TryAgain
from sched_protocol.pool.messages import PoolEvent, Reloaded
from sched_protocol.records import Problem, Status, to_datetime
from sched_supervisor.engine import IncomingRequest
from sched_supervisor.engine.handler import reload_reply
from sched_supervisor.store import NotLeader, Store, StoreError, open_store
from sched_worker.pool.signals import SignalHandler
from sched_worker.pool.workers.manager import WorkerManager

from .listeners.services import answer, refuse

log = logging.getLogger("sched")


class Standby:
    def __init__(self, url: str | None, folder: str) -> None:
        self._url = url
        self._folder = folder
        self._started_at = time()
        self._error: StoreError | None = None
        """This is why it does not lead."""
        self._reloading: list[IncomingRequest] = []

    @property
    def sees_leader(self) -> bool:
        return isinstance(self._error, NotLeader)

    @property
    def reason(self) -> str:
        cause = f" ({str(self._error).rstrip('.')})" if self._error else ""
        return f"it is standing by{cause}"

    def try_to_lead(self) -> Store | None:
        """It may block. Raises StoreError if waiting will not help."""
        try:
            store = open_store(self._url, self._folder)
        except StoreError as error:
            self.note_error(error)
            return None
        self._error = None
        log.info("Store: %s%s", store.label, " (new)" if store.is_new else "")
        return store

    def note_error(self, error: StoreError) -> None:
        """Raises the error if waiting will not help."""
        if not (isinstance(error, NotLeader) or error.transient):
            raise error
        if str(error) != str(self._error):
            log.info("Standing by. %s", error)
        self._error = error

    def serve(
        self, incoming: IncomingRequest, signals: SignalHandler, manager: WorkerManager, silence: str | None
    ) -> None:
        """With no error, it is in the middle of taking the lead."""
        cause = silence or (self._error and str(self._error))
        match incoming.request:
            case requests.GetStatus() if cause:
                answer(incoming, self._status(manager.stopping, cause))
            case requests.ListProblems() if cause:
                is_healthy = self.sees_leader and not silence
                answer(incoming, [] if is_healthy else [Problem("store", "store", cause)])
            case requests.Stop():
                signals.stop()
                answer(incoming, None)
            case requests.Reload() if manager.is_serving:
                self._reloading.append(incoming)
                signals.reload()
            case _ if self._error is None:
                refuse(incoming, TryAgain("it is taking the lead"))
            case _:
                refuse(incoming, TryAgain(f"{self.reason}; list the supervisors in SCHED_ADDRESS"))

    def on_pool_event(self, event: PoolEvent) -> None:
        """A reload that began on standby is answered here, even if it ends after a takeover."""
        if isinstance(event, Reloaded):
            for incoming in self._reloading:
                incoming.reply_to.reply(reload_reply(incoming, event))
            self._reloading = []

    def _status(self, stopping: bool, cause: str) -> Status:
        return Status(
            pid=os.getpid(),
            host=os.uname().nodename,
            store="",
            started_at=to_datetime(self._started_at),
            ready=False,
            stopping=stopping,
            paused=False,
            jobs=0,
            workers=0,
            runs={},
            standby=cause,
        )
