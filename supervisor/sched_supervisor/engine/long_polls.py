"""Requests that are answered when something has happened, or when their wait is over."""

from collections.abc import Hashable, Iterable
from math import inf

from .turn import IncomingRequest

_SCAN_SECONDS = 0.01
_SPARE_REQUESTS = 1000


class LongPolls:
    def __init__(self) -> None:
        self._pending: dict[Hashable, list[IncomingRequest]] = {}
        self._holds_until_sweep = _SPARE_REQUESTS
        self.deadline = inf
        """No wait is over before this."""

    def __bool__(self) -> bool:
        return bool(self._pending)

    def hold(self, subject: Hashable, incoming: IncomingRequest, wait: float, now: float) -> bool:
        """False if the request has waited long enough."""
        if incoming.until is None:
            incoming.until = now + wait
        if incoming.until <= now:
            return False
        self._holds_until_sweep -= 1
        if not self._holds_until_sweep:
            self._drop_abandoned()
        self._pending.setdefault(subject, []).append(incoming)
        self.deadline = min(self.deadline, incoming.until)
        return True

    def wake(self, subjects: Iterable[Hashable], now: float) -> list[IncomingRequest]:
        woken = [
            incoming for subject in self._pending.keys() & subjects for incoming in self._pending.pop(subject)
        ]
        if now >= self.deadline:
            held = self._pending
            self._pending = {}
            self.deadline = inf
            woken += [
                incoming
                for key, pending in held.items()
                for incoming in pending
                if not self.hold(key, incoming, 0, now)
            ]
            self.deadline = max(self.deadline, now + _SCAN_SECONDS)
        elif not self._pending:
            self.deadline = inf
        return woken

    def wake_all(self) -> list[IncomingRequest]:
        return self.wake(list(self._pending), -inf)

    def _drop_abandoned(self) -> None:
        kept = {
            key: [incoming for incoming in pending if not incoming.is_abandoned]
            for key, pending in self._pending.items()
        }
        self._pending = {key: pending for key, pending in kept.items() if pending}
        self._holds_until_sweep = sum(map(len, kept.values())) + _SPARE_REQUESTS
