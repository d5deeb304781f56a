"""An endpoint hands notices to Apprise. Each has a thread and a backlog, so a dead URL holds up no other."""

import logging
import re
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import NoReturn

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType

from sched_protocol.durations import MINUTE, format_duration
from sched_protocol.text import clip, one_line, printable

from .incidents import Notice

log = logging.getLogger(__name__)
logging.getLogger("apprise").disabled = True  # its messages quote URLs, which hold secrets

MESSAGES_A_MINUTE = 10
BACKLOG = 1000
_DIGEST_ABOVE = 3
"""More notices than this go as one digest."""
_DIGEST_LINES = 20
_LONGEST_RETRY_SECONDS = 5 * MINUTE


class Endpoint:
    def __init__(self, url: str, number: int) -> None:
        """Raises ValueError, which names the URL by its place and scheme alone."""
        scheme = re.match(r"\s*([A-Za-z0-9]{1,20})://", url)
        self._name = f"--notify URL {number}" + (f" ({scheme[1]}://...)" if scheme else "")
        self._apprise = Apprise(asset=AppriseAsset(app_id="sched", app_desc="sched-supervisor"))
        if not self._apprise.add(url.strip()):
            raise ValueError(f"{self._name} {_why_invalid(scheme[1].lower() if scheme else None)}")
        self._backlog: deque[Notice] = deque(maxlen=BACKLOG)
        self._sending: list[Notice] = []
        self._host = ""
        self._changed = threading.Condition()

    def post(self, notices: Sequence[Notice], host: str) -> None:
        with self._changed:
            self._backlog += notices
            self._host = host
            self._changed.notify_all()

    def flush(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog and not self._sending, max(seconds, 0))

    def serve(self) -> NoReturn:
        sent: deque[float] = deque(maxlen=MESSAGES_A_MINUTE)
        pause = 1.0
        while True:
            if len(sent) == MESSAGES_A_MINUTE:
                time.sleep(max(sent[0] + MINUTE - time.monotonic(), 0))
            if self._send_next():
                sent.append(time.monotonic())
                pause = 1.0
            else:
                delay = format_duration(pause)
                log.warning("%s did not take a message. Trying again in %s.", self._name, delay)
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_RETRY_SECONDS)

    def _send_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._backlog)
            count = 1 if len(self._backlog) <= _DIGEST_ABOVE else len(self._backlog)
            self._sending = [self._backlog.popleft() for _ in range(count)]
        notice = self._sending[0] if count == 1 else digest(self._sending)
        delivered = self._apprise.notify(
            title=one_line(clip(notice.title, 200)),
            body=printable(clip(notice.body, 4000) + (f"\nHost: {self._host}" if self._host else "")),
            notify_type=NotifyType.SUCCESS if notice.good else NotifyType.FAILURE,
            body_format=NotifyFormat.TEXT,
        )
        with self._changed:
            if not delivered:
                self._backlog = deque([*self._sending, *self._backlog], BACKLOG)
            self._sending = []
            self._changed.notify_all()
        return bool(delivered)


def digest(notices: Sequence[Notice]) -> Notice:
    recoveries = sum(notice.good for notice in notices)
    counts = {"alerts": len(notices) - recoveries, "recovered": recoveries}
    shown = notices[-_DIGEST_LINES:]
    lines = [one_line(clip(f"{notice.title}: {notice.body.partition(chr(10))[0]}", 180)) for notice in shown]
    if len(notices) > len(shown):
        lines.append(f"And {len(notices) - len(shown):,} earlier ones.")
    title = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    return Notice(title, "\n".join(lines), good=recoveries == len(notices))


def _why_invalid(scheme: str | None) -> str:
    if scheme in ("http", "https"):
        return "is no service that Apprise knows: for a plain webhook, write json:// or jsons:// (with TLS)"
    if scheme:
        return "is not valid: Apprise does not know the scheme, or a part that it needs is missing"
    return "has no scheme: write an Apprise URL, such as json://HOST/PATH or slack://TOKEN/CHANNEL"
