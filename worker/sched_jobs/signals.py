"""What a job raises to choose how its attempt ends."""

from typing import Any

from sched_protocol.durations import Duration, seconds, spell


class RetryAfter(Exception):
    """Run again after this long. The attempt does not count against `retry`."""

    seconds = 1.0  # for a subclass that does not call `__init__`

    def __init__(self, duration: Duration) -> None:
        self.seconds = seconds(duration, "RetryAfter's duration")
        super().__init__(f"asked to run again after {spell(self.seconds)}")


class Fail(Exception):
    """Fail for good, whatever `retry` says, and still leave a result."""

    result: Any = None  # for a subclass that does not call `__init__`

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
