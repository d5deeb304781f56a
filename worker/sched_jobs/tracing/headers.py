"""A trace's headers travel in the runs' meta, in whatever room the application has left there."""

from contextlib import suppress

from sched_jobs.attempt import context
from sched_jobs.client.enqueue_hooks import Enqueuing, read_meta
from sched_protocol.errors import InvalidRequest
from sched_protocol.limits import MESSAGE_BYTES, MIB
from sched_protocol.values import pack_meta

_MOST_BYTES = 16 * MIB
"""Each run stores a copy. This bounds them all, and still lets the largest enqueue name its trace."""


def add_headers(enqueuing: Enqueuing, headers: dict[str, str]) -> None:
    """Leave out those that do not fit, baggage first. A header that the application has set stays."""
    own = _size(enqueuing.meta)
    room = min(own + _MOST_BYTES // enqueuing.count, (MESSAGE_BYTES - enqueuing.size) // enqueuing.count)
    inherited = context().meta
    for name in sorted(headers, key=lambda name: ("baggage" in name, len(headers[name]))):
        # A job that passes on its own meta has not chosen the headers in it.
        if name not in enqueuing.meta or enqueuing.meta[name] == inherited.get(name):
            with suppress(InvalidRequest, ValueError):
                if _size(meta := read_meta(enqueuing.meta | {name: headers[name]}, "meta")) <= room:
                    enqueuing.meta = meta


def _size(meta: dict[str, str]) -> int:
    return len(pack_meta(meta) or b"")
