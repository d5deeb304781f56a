"""The core never reads a clock. It is handed the time at the start of each turn."""

from msgspec import Struct

_SMALLEST_STEP = 0.25


class Now(Struct, frozen=True):
    wall: float
    """Slots and the history go by this."""
    monotonic: float
    """Waits go by this."""


class Clock:
    """The clock stands still for the length of a turn."""

    def __init__(self, now: Now) -> None:
        self.wall = now.wall
        self.monotonic = now.monotonic

    def move_to(self, now: Now) -> float:
        """Returns how far the wall clock was set back since the last reading, if at all."""
        clock_step = (now.monotonic - self.monotonic) - (now.wall - self.wall)
        self.wall = now.wall
        self.monotonic = now.monotonic
        return clock_step if clock_step >= _SMALLEST_STEP else 0.0

    def defer_step(self, clock_step: float) -> None:
        """Carry on as if the clock had not been set back, so that the next reading meets the step again."""
        self.wall += clock_step
