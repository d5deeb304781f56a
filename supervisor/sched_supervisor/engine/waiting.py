"""Requests that are answered when something has happened, or when their wait is over."""

from collections.abc import Hashable, Iterable
from math import inf

from .mail import Ask

_SCAN_SECONDS = 0.01


class Waiting:
    def __init__(self) -> None:
        self._asks: dict[Hashable, list[Ask]] = {}
        self.deadline = inf
        """No wait is over before this."""

    def __bool__(self) -> bool:
        return bool(self._asks)

    def hold(self, subject: Hashable, ask: Ask, wait: float, now: float) -> bool:
        """False if the request has waited long enough."""
        if ask.until is None:
            ask.until = now + wait
        if ask.until <= now:
            return False
        self._asks.setdefault(subject, []).append(ask)
        self.deadline = min(self.deadline, ask.until)
        return True

    def wake(self, subjects: Iterable[Hashable], now: float) -> list[Ask]:
        woken = [ask for subject in self._asks.keys() & subjects for ask in self._asks.pop(subject)]
        if now >= self.deadline:
            held, self._asks, self.deadline = self._asks, {}, inf
            woken += [ask for key, asks in held.items() for ask in asks if not self.hold(key, ask, 0, now)]
            self.deadline = max(self.deadline, now + _SCAN_SECONDS)
        elif not self._asks:
            self.deadline = inf
        return woken

    def wake_all(self) -> list[Ask]:
        return self.wake(list(self._asks), -inf)
