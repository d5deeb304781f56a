"""Hooks see each enqueue in the process that makes it, and may add to its runs' metadata."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sched_jobs import checks
from sched_jobs.transport import Transport
from sched_protocol.requests import Enqueue
from sched_protocol.text import quoted, storable
from sched_protocol.values import pack_meta


class Enqueuing(Struct):
    """This describes one call of `enqueue` or `enqueue_many`."""

    transport: Transport
    job: str
    queue: str | None
    """It is None if only the supervisor knows it."""
    count: int
    meta: dict[str, str]
    """It starts as a copy of what `using()` gave. The runs get what it holds once `hooked` is entered."""
    first_id: int | None = None
    """It is set before `hooked` is left, if the supervisor has answered by then."""
    size: int = 0
    """The bytes of all the runs' arguments."""

    @classmethod
    def of(cls, transport: Transport, request: Enqueue) -> "Enqueuing":
        queue = request.options.queue or getattr(request.origin, "queue", None)
        meta = dict(request.options.meta or {})
        return cls(transport, request.job, queue, len(request.calls), meta, size=sum(map(len, request.calls)))

    def with_meta(self, request: Enqueue) -> Enqueue:
        return replace(request, options=replace(request.options, meta=self.meta or None))


hooks: list[Callable[[Enqueuing], AbstractContextManager[None]]] = []
"""Each wraps an enqueue, and leaves valid meta. While this is empty, an enqueue skips `hooked`."""


@contextmanager
def hooked(enqueuing: Enqueuing) -> Iterator[None]:
    """The block sends the runs, or leaves them to a transaction."""
    with ExitStack() as stack:
        for hook in hooks:
            stack.enter_context(hook(enqueuing))
        yield


def read_meta(value: Any, field: str) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(isinstance(text, str) for text in chain(*value.items())):
        raise ValueError(f"{field} must map text to text, such as {{'tenant': '7'}}, not {quoted(value)}")
    meta = {checks.name(name, f"each name in {field}"): str.__str__(text) for name, text in value.items()}
    if any(storable(text) != text for text in meta.values()):
        raise ValueError(f"{field} cannot hold a NUL or a lone surrogate, as {quoted(value)} does")
    pack_meta(meta)  # It raises if they are too large.
    return meta
