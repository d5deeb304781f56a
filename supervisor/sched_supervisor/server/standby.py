"""A supervisor that does not lead: it tries for the store, and answers what concerns itself alone."""

import logging
import os
from time import time

from sched_protocol import requests
from sched_protocol.errors import Forbidden, ReloadFailed, TryAgain
from sched_protocol.pool.messages import Fact, Reloaded
from sched_protocol.records import Problem, Status, moment
from sched_supervisor.engine import Ask
from sched_supervisor.store import NotLeader, Store, StoreError, open_store
from sched_worker.pool.signals import Controls

from .listeners.context import answer, refuse

log = logging.getLogger("sched")


class Standby:
    def __init__(self, url: str | None, folder: str) -> None:
        self._url, self._folder, self._started_at = url, folder, time()
        self._obstacle: StoreError | None = None
        self._reloading: list[Ask] = []

    @property
    def sees_leader(self) -> bool:
        return isinstance(self._obstacle, NotLeader)

    @property
    def excuse(self) -> str:
        cause = f" ({str(self._obstacle).rstrip('.')})" if self._obstacle else ""
        return f"it is standing by{cause}"

    def try_to_lead(self) -> Store | None:
        """It may block. Raises StoreError if waiting will not help."""
        try:
            store = open_store(self._url, self._folder)
        except StoreError as error:
            self.bear(error)
            return None
        self._obstacle = None
        log.info("Store: %s%s", store.label, " (new)" if store.is_new else "")
        return store

    def bear(self, error: StoreError) -> None:
        if not (isinstance(error, NotLeader) or error.passing):
            raise error
        if str(error) != str(self._obstacle):
            log.info("Standing by. %s", error)
        self._obstacle = error

    def serve(self, ask: Ask, controls: Controls, silence: str | None) -> None:
        """With no obstacle, it is in the middle of taking the lead."""
        obstacle = silence or (self._obstacle and str(self._obstacle))
        if ask.request.admin and not ask.admin:
            refuse(ask, Forbidden("this client may enqueue and read, but not administer"))
            return
        match ask.request:
            case requests.GetStatus() if obstacle:
                answer(ask, self._status(controls.crew.stopping, obstacle))
            case requests.ListProblems() if obstacle:
                answer(ask, [] if self.sees_leader and not silence else [Problem("store", "store", obstacle)])
            case requests.Stop():
                controls.stop()
                answer(ask, None)
            case requests.Reload() if controls.crew.is_serving:
                self._reloading.append(ask)
                controls.reload()
            case _ if self._obstacle is None:
                refuse(ask, TryAgain("it is taking the lead"))
            case _:
                refuse(ask, TryAgain(f"{self.excuse}; list the supervisors in SCHED_ADDRESS"))

    def witness(self, fact: Fact) -> None:
        """Of its own pool, whose reload may end after it has taken the lead."""
        if isinstance(fact, Reloaded):
            for ask in self._reloading:
                if fact.error:
                    refuse(ask, ReloadFailed(fact.error))
                else:
                    answer(ask, None)
            self._reloading = []

    def _status(self, stopping: bool, obstacle: str) -> Status:
        return Status(
            pid=os.getpid(),
            host=os.uname().nodename,
            store="",
            started_at=moment(self._started_at),
            ready=False,
            stopping=stopping,
            paused=False,
            jobs=0,
            workers=0,
            runs={},
            standby=obstacle,
        )
