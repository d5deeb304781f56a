"""What a workflow prints again in a replay is dropped here, where no worker captures the output."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from sched_jobs.durable import is_repeating


@contextmanager
def muting_repeats() -> Iterator[None]:
    """Other threads print as before. A stream that one of them installs meanwhile stays."""
    streams = {name: _Muted(stream) for name in ("stdout", "stderr") if (stream := getattr(sys, name))}
    vars(sys).update(streams)
    try:
        yield
    finally:
        for name, muted in streams.items():
            if getattr(sys, name) is muted:
                setattr(sys, name, muted.original)


class _Muted:
    def __init__(self, original: Any) -> None:
        self.original = original

    def write(self, data: Any) -> Any:
        return len(data) if is_repeating() else self.original.write(data)

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.original, name)
        return _Muted(value) if name == "buffer" else value
