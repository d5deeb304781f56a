"""An endpoint sends notices to a service. It has a thread and a backlog, so a dead URL holds up no other."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from sched_protocol.durations import HOUR, MINUTE, format_duration

from .incidents import Notice
from .services import Result, Service
from .wording import Message, utc

log = logging.getLogger(__name__)

MESSAGES_A_MINUTE = 10
BACKLOG = 1000
_DIGEST_ABOVE = 3
"""More notices than this go as one digest."""
_LONGEST_RETRY_SECONDS = 5 * MINUTE
_REPEATS = 2
"""The targets that work get this many repeats for the sake of one that does not, until that works again."""
_SUSPECT_AFTER = 3
"""After this many unclear failures, the message itself may be the cause."""


class Unsent(NamedTuple):
    notice: Notice
    host: str
    at: float


class Endpoint:
    def __init__(self, service: Service, on_done: Callable[[], object] = lambda: None) -> None:
        """`on_done` is called whenever notices have left the backlog."""
        self.key = service.key
        self._service = service
        self._on_done = on_done
        self._backlog: deque[Unsent] = deque(maxlen=BACKLOG)
        self._sending: list[Unsent] = []
        self._repeats = 0
        self._changed = threading.Condition()

    def post(self, unsent: Sequence[Unsent]) -> None:
        with self._changed:
            self._backlog += unsent
            self._changed.notify_all()

    def unsent(self) -> list[Unsent]:
        with self._changed:
            return [*self._sending, *self._backlog]

    def flush(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog and not self._sending, max(seconds, 0))

    def serve(self) -> NoReturn:
        sent: deque[float] = deque(maxlen=MESSAGES_A_MINUTE)
        while True:
            if len(sent) == MESSAGES_A_MINUTE:
                time.sleep(max(sent[0] + MINUTE - time.monotonic(), 0))
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
                count = 1 if len(self._backlog) <= _DIGEST_ABOVE else len(self._backlog)
                self._sending = [self._backlog.popleft() for _ in range(count)]
            self._deliver()
            sent.append(time.monotonic())
            with self._changed:
                self._sending = []
                self._changed.notify_all()
            self._on_done()

    def _deliver(self) -> None:
        """Try until the message is taken or given up. Later notices never join it, as it may be bad."""
        name = self._service.name
        pause = 1.0
        unclear = 0
        while (result := self._service.send(message := self._message())).verdict != "taken":
            if result.is_partial:
                if result.verdict == "refused" or self._repeats == _REPEATS:
                    text = "%s did not take %r for every target (%s). It is not sent again."
                    log.warning(text, name, message.title, result.cause)
                    return
                self._repeats += 1
            elif result.verdict == "refused":
                log.warning("%s refused %r (%s). It is dropped.", name, message.title, result.cause)
                if len(message.notices) > 1:  # One bad notice must not cost the others.
                    self._send_titles(message, result)
                return
            elif result.verdict == "unclear":
                unclear += 1
                if unclear > _SUSPECT_AFTER and self._backlog and self._send_titles(message, result):
                    return
            wait = max(pause, min(result.retry_after, HOUR))
            text = "%s did not take a message (%s). Trying again in %s."
            log.warning(text, name, result.cause, format_duration(wait))
            time.sleep(wait)
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
        self._repeats = 0

    def _send_titles(self, message: Message, failure: Result) -> bool:
        result = self._service.send(message._replace(is_brief=True))
        if is_sent := result.verdict == "taken" or result.is_partial:
            text = "%s took %r only without its details (%s)."
            log.warning(text, self._service.name, message.title, failure.cause)
        return is_sent

    def _message(self) -> Message:
        _, host, at = self._sending[-1]
        footer = [f"Host: {host}"] if host else []
        if time.time() - at >= MINUTE:
            footer.append(f"Delayed: this was so at {utc(at)}.")
        return Message([each.notice for each in self._sending], "\n".join(footer))
