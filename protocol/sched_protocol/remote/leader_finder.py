"""A peer's lines to all the supervisors of a store, of which it uses the one that leads.

Each supervisor announces when it gains or loses the lead, so a frozen leader needs no timeout:
it is left as soon as another has taken over.
"""

import selectors
from collections.abc import Iterable
from time import monotonic
from typing import NamedTuple

from sched_protocol.wire import VERSION

from .connection import Line
from .keys import Key
from .messages import Answer, Hello, Leading, Ordering, Waiting

_SEEKING_SECONDS, _SETTLED_SECONDS = 0.1, 1.0


class Lead(NamedTuple):
    """When it changes, what was sent and not answered may be lost."""

    line: Line
    since: float
    lease: float


class Trunk:
    """It belongs to one thread, which calls `attend` after each use, and whenever `fileno` is readable."""

    def __init__(self, addresses: Iterable[str], key: Key, as_pool: bool) -> None:
        self._selector = selectors.DefaultSelector()
        self._lines = [Line(address, key, Hello(VERSION, as_pool), self._selector) for address in addresses]
        self.lead: Lead | None = None

    def fileno(self) -> int:
        return self._selector.fileno()

    @property
    def patience(self) -> float:
        """How often to `redial`."""
        return _SETTLED_SECONDS if self.lead else _SEEKING_SECONDS

    @property
    def trouble(self) -> str:
        """Why there is no lead."""
        causes = {
            line.address: line.standing.why
            if isinstance(line.standing, Waiting)
            else line.trouble or "it did not reply"
            for line in self._lines
        }
        if len(distinct := set(causes.values())) == 1:
            return distinct.pop()
        return "; ".join(f"at {address}, {cause}" for address, cause in causes.items())

    def take_refusal(self) -> str | None:
        """Why trying on is pointless, if it is. After that the trunk starts afresh."""
        refused = next((line for line in self._lines if line.is_refused), None)
        is_hopeful = any(line.standing or line.is_undecided for line in self._lines)
        if refused is None or (is_hopeful and not refused.was_leading):
            return None
        refusal = f"The supervisor at {refused.address} refused the connection: {refused.trouble}."
        for line in self._lines:
            line.trouble = None
            line.forgive()
        return refusal

    def redial(self) -> bool:
        """Returns whether any line was due."""
        due = [x for x in self._lines if not x.is_open and monotonic() >= x.dialled_at + self.patience]
        for line in due:
            line.dial()
        return bool(due)

    def attend(self) -> list[Answer | Ordering]:
        """What the leader has sent."""
        used = self.lead and self.lead.line
        messages = [message for line in self._lines for message in line.receive() if line is used]
        leads = [
            Lead(line, line.led_at, line.standing.lease)
            for line in self._lines
            if isinstance(line.standing, Leading)
        ]
        self.lead = max(leads, key=lambda lead: lead.since, default=None)
        if self.lead:
            for line in self._lines:
                line.forgive()
        return messages

    def close(self) -> None:
        for line in self._lines:
            line.close()
        self._selector.close()
