"""Requests that are answered when something has happened, or when their wait is over."""

from collections.abc import Hashable, Iterable
from math import inf

from .turn import Ask

_SCAN_SECONDS = 0.01
_SPARE_ASKS = 1000


class Waiting:
    def __init__(self) -> None:
        self._asks: dict[Hashable, list[Ask]] = {}
        self._holds_until_sweep = _SPARE_ASKS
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
        self._holds_until_sweep -= 1
        if not self._holds_until_sweep:
            self._drop_abandoned()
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

    def _drop_abandoned(self) -> None:
        kept = {key: [ask for ask in asks if not ask.is_abandoned] for key, asks in self._asks.items()}
        self._asks = {key: asks for key, asks in kept.items() if asks}
        self._holds_until_sweep = sum(map(len, kept.values())) + _SPARE_ASKS
