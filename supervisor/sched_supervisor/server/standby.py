"""A standby is a supervisor that does not lead. It tries for the store, and relays to the leader."""

import logging
import os
from time import time
from typing import TYPE_CHECKING

from sched_protocol import requests
from sched_protocol.errors import TryAgain
from sched_protocol.pool.messages import PoolEvent, Reloaded
from sched_protocol.records import REVISION, Problem, Status, to_datetime
from sched_supervisor.engine import IncomingRequest
from sched_supervisor.engine.handler import reload_reply
from sched_supervisor.store import NotLeader, Store, StoreError, open_store
from sched_supervisor.store.folder_inbox import open_folder_inbox
from sched_supervisor.store.location import postgres_url
from sched_worker.pool.signals import SignalHandler
from sched_worker.pool.workers.manager import WorkerManager
from sched_worker.system.reactor import Reactor

from .blocking import BlockingCalls
from .listeners.rights import needs_admin
from .listeners.services import answer, refuse

if TYPE_CHECKING:
    from .relay import Relay

log = logging.getLogger("sched")


class Standby:
    def __init__(self, url: str | None, folder: str, group: int | None) -> None:
        self._url = url
        self._folder = folder
        self._group = group
        self._relay: Relay | None = None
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

    def start_relay(self, reactor: Reactor, blocking: BlockingCalls) -> None:
        """This does nothing if it relays already, or if the store can have no other leader."""
        if not self._relay and (url := postgres_url(self._url or "")):
            with blocking:
                from .relay import Relay

                inbox = open_folder_inbox(self._folder, self._group)
            self._relay = Relay(reactor, url, inbox)

    def stop_relay(self) -> None:
        if relay := self._relay:
            self._relay = None
            relay.close()

    def forward_rest(self) -> None:
        """At the exit, move what is in the folder's inbox to where the other supervisors find it."""
        if url := postgres_url(self._url or ""):
            from .forwarding import forward_rest

            forward_rest(self._folder, url)

    def withdraw(self, incoming: IncomingRequest) -> None:
        if self._relay:
            self._relay.withdraw(incoming)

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
            case request if needs_admin(request):
                advice = "administer on the leader's machine, or with an admin key and SCHED_ADDRESS"
                refuse(incoming, TryAgain(f"{self.reason}; {advice}"))
            case requests.ReadMeters():  # A scrape of every supervisor would count each run several times.
                refuse(incoming, TryAgain(self.reason))
            case request if self._relay and self.sees_leader and not requests.can_wait_in_inbox(request):
                self._relay.ask(incoming)
            case _ if self._relay and self.sees_leader and self._relay.is_forwarding:
                # Its client leaves it in the folder's inbox. Given a cause, it would warn as of an outage.
                refuse(incoming, TryAgain(""))
            case _:
                refuse(incoming, TryAgain(self.reason))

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
            revision=REVISION,
        )
