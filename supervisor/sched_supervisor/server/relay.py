"""A standby passes on to the leader, through the database, what its local clients enqueue and ask."""

import logging
import threading
from collections import deque
from contextlib import closing
from functools import partial
from time import monotonic
from typing import Any

from sched_jobs.net.postgres.carrier import Question, carrier_to
from sched_jobs.net.postgres.server import Server
from sched_jobs.net.postgres.session import ClientSession
from sched_jobs.net.retry import NoReply
from sched_jobs.transport import DEFAULT_TIMEOUT
from sched_protocol.errors import Forbidden, InDoubt, TryAgain
from sched_protocol.requests import FindRequest, FindRun, Request
from sched_protocol.wire import decode_reply, encode_request
from sched_supervisor.engine import IncomingRequest
from sched_supervisor.store.folder_inbox import FolderInbox
from sched_worker.system.reactor import Reactor

from .forwarding import forward
from .handover import Doorbell, Handover
from .listeners.services import refuse

_LOOK_SECONDS = 1.0
"""The inbox is read this often anyway, as a client may die between its commit and its notification."""
_RETRY_SECONDS = 0.25

log = logging.getLogger("sched")


class Relay:
    """A question goes out only after what was in the folder's inbox, as it may be about one of those runs."""

    def __init__(self, reactor: Reactor, url: str, inbox: FolderInbox | None) -> None:
        """It closes the inbox at its end."""
        server = Server(url, "sched-supervisor")
        self._carrier = carrier_to(server)
        self._handover = Handover(reactor)
        self._questions: dict[IncomingRequest, Question] = {}
        self._forwarder = _Forwarder(inbox, server) if inbox else None

    @property
    def is_forwarding(self) -> bool:
        """Whether what is left in the folder's inbox goes on to the store at once."""
        return self._forwarder is not None and not self._forwarder.is_failing

    def ask(self, incoming: IncomingRequest) -> None:
        def finish(result: bytes | Exception) -> None:
            self._handover.post(partial(self._answer, incoming, result))

        request = incoming.request
        deadline = monotonic() + getattr(request, "wait", 0) + DEFAULT_TIMEOUT
        question = Question(finish, encode_request(incoming.request_id, request), deadline)
        self._questions[incoming] = question
        if self._forwarder:
            self._forwarder.submit_after_inbox(request, question)
        else:
            self._carrier.submit(question)

    def withdraw(self, incoming: IncomingRequest) -> None:
        if question := self._questions.pop(incoming, None):
            self._carrier.withdraw(question)

    def close(self) -> None:
        """Clients that wait for a reply will send their requests again."""
        if self._forwarder:
            self._forwarder.stop()
        self._handover.close()
        for incoming in [*self._questions]:
            self.withdraw(incoming)
            refuse(incoming, InDoubt("it has stopped standing by"))

    def _answer(self, incoming: IncomingRequest, result: bytes | Exception) -> None:
        if not self._questions.pop(incoming, None):
            return
        if isinstance(result, bytes):
            incoming.reply_to.reply(decode_reply(result))
        else:
            refusal = InDoubt if isinstance(result, NoReply) and result.sent else TryAgain
            refuse(incoming, refusal(f"it is standing by, and cannot reach the leader: {result}"))


class _Forwarder:
    """Its thread moves the folder's inbox to the store's, a chunk at a time."""

    def __init__(self, inbox: FolderInbox, server: Server) -> None:
        self._inbox = inbox
        self._target = ClientSession(server)
        self._carrier = carrier_to(server)
        self._doorbell = Doorbell()
        self._waiting: deque[tuple[Request[Any], Question]] = deque()
        self._store_name: str | None = None
        self.is_failing = self._is_stopped = False
        threading.Thread(target=self._run, name="sched-relay", daemon=True).start()

    def submit_after_inbox(self, request: Request[Any], question: Question) -> None:
        self._waiting.append((request, question))
        self._doorbell.ring()

    def stop(self) -> None:
        """A chunk that is on its way may still arrive. The ids keep it from taking effect twice."""
        self._is_stopped = True
        self._doorbell.ring()

    def _run(self) -> None:
        with closing(self._inbox), closing(self._target):
            while not self._is_stopped:
                waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
                try:
                    self._forward()
                except (NoReply, Forbidden) as error:
                    self._report(error, [question for _, question in waiting])
                    self._doorbell.wait(_RETRY_SECONDS)
                    continue
                self.is_failing = False
                for request, question in waiting:
                    self._submit(request, question)
                self._doorbell.wait(_RETRY_SECONDS if self._waiting else _LOOK_SECONDS, self._inbox.fd)

    def _forward(self) -> None:
        self._inbox.drain()
        forward(self._inbox, self._target, lambda: self._is_stopped)
        if self._store_name is None:
            with self._target.failures():
                self._target.connect()
        if (name := self._target.store) and name != self._store_name:
            self._store_name = name
            self._inbox.name_store(name)

    def _submit(self, request: Request[Any], question: Question) -> None:
        if question.is_withdrawn:
            return
        if self._may_have_answer_to(request):
            self._waiting.append((request, question))
        else:
            self._carrier.submit(question)

    def _may_have_answer_to(self, request: Request[Any]) -> bool:
        """Nothing is forwarded from a busy file, and the leader would say that there is no such run."""
        if type(request) is FindRequest:
            return self._inbox.refusal_of(request.request_id) == ""
        return type(request) is FindRun and self._inbox.read().failure is not None

    def _report(self, error: Exception, questions: list[Question]) -> None:
        for question in questions:
            question.finish(NoReply(str(error), sent=False))
        if not self.is_failing:
            self.is_failing = True
            log.warning("What this machine's clients enqueue waits in the state folder: %s", error)
