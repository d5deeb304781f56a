"""The memory that requests and replies take is bounded, over all connections together."""

from collections.abc import Callable
from math import inf
from time import monotonic

from sched_protocol.limits import MIB

SMALL_BYTES = 16 * 1024
"""A request up to this size needs no reservation, so that large ones never hold it up."""
REQUEST_BYTES = 96 * MIB
_UNSENT_BYTES = 64 * MIB
_SHORTAGE_SECONDS = 5.0


class Reservations:
    """Reservations share out memory. A large request holds its whole size from its read to its answer.

    Were room taken as the bytes come, it could fill up with requests of which none can be completed.
    Those that wait are served in order, so that a stream of smaller ones cannot starve a large one.
    """

    def __init__(self) -> None:
        self._free = REQUEST_BYTES
        self._waiting: dict[Callable[[int], None], int] = {}
        self._refused_at = -inf

    @property
    def is_short_of_room(self) -> bool:
        """Whether some request is kept out."""
        return bool(self._waiting) or monotonic() < self._refused_at + _SHORTAGE_SECONDS

    def reserve(self, size: int) -> bool:
        if self._waiting or size > self._free:
            self._refused_at = monotonic()
            return False
        self._free -= size
        return True

    def reserve_later(self, size: int, granted: Callable[[int], None]) -> None:
        self._waiting[granted] = size

    def give_up(self, granted: Callable[[int], None]) -> None:
        if self._waiting.pop(granted, None):
            self.release(0)  # Those behind it may fit.

    def release(self, size: int) -> None:
        self._free += size
        while self._waiting:
            granted, wanted = next(iter(self._waiting.items()))
            if wanted > self._free:
                return
            self._free -= self._waiting.pop(granted)
            granted(wanted)


class Buffers:
    def __init__(self) -> None:
        self.local = Reservations()
        self.remote = Reservations()
        """A remote request cannot wait in line, so it would lose to local ones if they shared their room."""
        self.unsent = 0
        """Clients have yet to take so many bytes of replies."""

    @property
    def has_too_much_unsent(self) -> bool:
        return self.unsent >= _UNSENT_BYTES
